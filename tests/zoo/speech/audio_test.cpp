#include "zoo/speech/readers/audio.h"

#include <gmock/gmock.h>
#include <sndfile.h>

#include <cmath>
#include <numbers>

#include "base/random.h"
#include "base/text.h"
#include "tests/support/messages.h"
#include "tests/support/scratch.h"
#include "zoo/speech/readers/alphabet.h"
#include "zoo/speech/readers/spectrogram.h"

namespace lockstep {
namespace {

using testing::ElementsAre;

// Channel c has the amplitude 0.6 / (c + 1).
std::vector<float> tone(double hz, int rate, int frames, int channels = 1) {
  std::vector<float> samples;
  for (int frame = 0; frame < frames; ++frame) {
    for (int channel = 0; channel < channels; ++channel) {
      samples.push_back(static_cast<float>(0.6 / (channel + 1) * std::sin(2 * std::numbers::pi * hz * frame / rate)));
    }
  }
  return samples;
}

// Compares only the middle half, because filters ring at the ends.
float largest_difference(const std::vector<float>& left, const std::vector<float>& right) {
  EXPECT_EQ(left.size(), right.size());
  const std::size_t size = std::min(left.size(), right.size());
  float largest = 0;
  for (std::size_t at = size / 4; at < size * 3 / 4; ++at) largest = std::max(largest, std::abs(left[at] - right[at]));
  return largest;
}

class Audio : public testing::Test {
 protected:
  std::string save(const std::string& name, int format, int rate, int channels, const std::vector<float>& samples) {
    SF_INFO info{.samplerate = rate, .channels = channels, .format = format};
    SNDFILE* const file = sf_open(folder_.path(name).c_str(), SFM_WRITE, &info);
    if (file == nullptr) throw std::runtime_error{sf_strerror(nullptr)};
    sf_write_float(file, samples.data(), std::ssize(samples));
    sf_close(file);
    return folder_.path(name);
  }

  static std::string refusal(const std::string& path) {
    return refusal_of<BadAudio>([&] { return read_mono(path, probe_audio(path), 8000); });
  }

  ScratchFolder folder_;
};

constexpr int kWav = SF_FORMAT_WAV | SF_FORMAT_PCM_16;
constexpr int kFlac = SF_FORMAT_FLAC | SF_FORMAT_PCM_16;
constexpr int kMp3 = SF_FORMAT_MPEG | SF_FORMAT_MPEG_LAYER_III;

TEST_F(Audio, EachFormatRateDepthAndChannelCountGivesTheSameSound) {
  struct Case {
    int format;
    int rate;
    int channels;
    float tolerance;
  };
  for (const Case& each :
       {Case{SF_FORMAT_WAV | SF_FORMAT_PCM_U8, 8000, 2, 2e-2F}, Case{kWav, 16'000, 1, 1e-4F},
        Case{SF_FORMAT_WAVEX | SF_FORMAT_PCM_24, 96'000, 6, 1e-4F},
        Case{SF_FORMAT_WAV | SF_FORMAT_PCM_32, 11'025, 2, 1e-4F},
        Case{SF_FORMAT_WAV | SF_FORMAT_FLOAT, 44'100, 2, 1e-4F}, Case{SF_FORMAT_WAV | SF_FORMAT_ULAW, 8000, 1, 3e-2F},
        Case{kFlac, 22'050, 1, 1e-4F}, Case{SF_FORMAT_FLAC | SF_FORMAT_PCM_24, 48'000, 2, 1e-4F},
        Case{kMp3, 48'000, 1, 5e-2F}, Case{kMp3, 44'100, 2, 5e-2F}}) {
    SCOPED_TRACE(text(std::hex, each.format, std::dec, " at ", each.rate));
    const std::vector<float> original = tone(440, each.rate, each.rate, each.channels);
    const std::string path = save("no extension", each.format, each.rate, each.channels, original);
    const AudioSpan span = probe_audio(path);
    EXPECT_EQ(span.frames, each.rate);
    EXPECT_LT(largest_difference(decode_audio(path, span), original), each.tolerance);

    float gain = 0;
    for (int channel = 1; channel <= each.channels; ++channel) gain += 1 / static_cast<float>(channel * each.channels);
    std::vector<float> expected = tone(440, 16'000, 16'000);
    for (float& sample : expected) sample *= gain;
    EXPECT_LT(largest_difference(read_mono(path, span, 16'000), expected), each.tolerance);
  }
}

TEST_F(Audio, ResamplingRemovesWhatTheNewRateCannotHold) {
  const std::string path = save("a.wav", kWav, 48'000, 1, tone(7000, 48'000, 4800));
  EXPECT_LT(largest_difference(read_mono(path, probe_audio(path), 8000), std::vector<float>(800)), 1e-3);
}

TEST_F(Audio, APartOfAFileIsReadAlone) {
  const std::string path = save("a.flac", kFlac, 8000, 1, tone(333, 8000, 20'000));
  const std::vector<float> whole = decode_audio(path, probe_audio(path));
  EXPECT_EQ(decode_audio(path, {9001, 10'000, 8000, 1}), std::vector(whole.begin() + 9001, whole.begin() + 19'001));
}

TEST_F(Audio, WhatIsEncodedReadsBackClipped) {
  const std::string path = folder_.write("a.wav", encode_wav(std::vector{0.5F, -0.25F, 3.0F, -3.0F, NAN}, 22'050));
  EXPECT_EQ(probe_audio(path).rate, 22'050);
  EXPECT_THAT(decode_audio(path, probe_audio(path)), ElementsAre(0.5, -0.25, 32767.0 / 32768, -1, 0));
}

TEST_F(Audio, AFileThatIsCutShortIsFoundWhenItIsProbed) {
  for (const int format : {kWav, SF_FORMAT_WAV | SF_FORMAT_IMA_ADPCM, kFlac, kMp3}) {
    save("whole", format, 16'000, 1, tone(440, 16'000, 48'000));
    const std::string bytes = folder_.read("whole");
    const std::string path = folder_.write("cut", bytes.substr(0, bytes.size() * 3 / 4));
    EXPECT_TRUE(mentions(refusal_of<BadAudio>([&] { return probe_audio(path); }), {path, "cut short"})) << format;
  }
}

TEST_F(Audio, AFileWrittenToAPipeStatesNoLengthAndIsRead) {
  std::string wav = encode_wav(tone(440, 8000, 1000), 8000);
  wav.replace(wav.find("data") + 4, 4, "\xff\xff\xff\xff");
  EXPECT_EQ(probe_audio(folder_.write("a.wav", wav)).frames, 1000);

  save("a.flac", kFlac, 8000, 1, tone(440, 8000, 10'000));
  const std::string flac = folder_.write("a.flac", folder_.read("a.flac").replace(22, 4, 4, '\0'));
  EXPECT_EQ(decode_audio(flac, probe_audio(flac)).size(), 10'000);
}

TEST_F(Audio, AnMp3WithoutALengthTagIsReadToItsEndOrRefused) {
  const auto untagged = [&](const std::vector<float>& samples) {
    save("a.mp3", kMp3, 48'000, 1, samples);
    const std::string bytes = folder_.read("a.mp3");
    return bytes.substr(bytes.find("\xff\xfb", bytes.find("Xing")));
  };
  // Silence takes few bytes, so a guess from the first frame is too long if it comes first, and too short if not.
  std::vector<float> samples(96'000);
  Random random{1};
  for (float& sample : std::span{samples}.last(48'000)) sample = static_cast<float>(random.unit() - 0.5);
  const std::string bytes = untagged(samples);
  const std::string path = folder_.write("quiet first.mp3", bytes);
  EXPECT_NEAR(static_cast<double>(probe_audio(path).frames), 96'000 + 1152, 1152);
  for (const std::size_t lost : {0, 1, 100, 1000}) {
    folder_.write("quiet first.mp3", bytes.substr(0, bytes.size() - lost));
    EXPECT_EQ(std::ssize(decode_audio(path, probe_audio(path))), probe_audio(path).frames);
  }
  std::ranges::reverse(samples);
  EXPECT_TRUE(mentions(refusal(folder_.write("loud first.mp3", untagged(samples))), {"more sound"}));
}

TEST_F(Audio, WhatIsNotSoundIsRefusedByName) {
  EXPECT_TRUE(mentions(refusal(folder_.path("gone.wav")), {"gone.wav", "missing"}));
  EXPECT_TRUE(mentions(refusal(folder_.write("empty.wav", "")), {"empty"}));
  EXPECT_TRUE(mentions(refusal(folder_.write("page.wav", "<html>404 Not Found</html>")), {"is not WAV"}));
  EXPECT_TRUE(mentions(refusal(folder_.write("header.wav", encode_wav({}, 8000))), {"no sound"}));
  EXPECT_TRUE(mentions(refusal(save("slow.wav", kWav, 3, 1, {0, 0})), {"3 Hz"}));
  EXPECT_TRUE(mentions(refusal(save("nan.wav", SF_FORMAT_WAV | SF_FORMAT_FLOAT, 8000, 1, {0, NAN})), {"not numbers"}));
  EXPECT_TRUE(mentions(refusal(save("long.wav", kWav, 1000, 1, std::vector<float>(601'000))), {"601.0 s", "600 s"}));
}

TEST_F(Audio, ADamagedFileGivesItsStatedLengthOrARefusal) {
  Random random{1};
  int refused = 0;
  for (const int format : {kWav, kFlac}) {
    save("whole", format, 11'025, 2, tone(440, 11'025, 500, 2));
    const std::string whole = folder_.read("whole");
    for (int round = 0; round < 200; ++round) {
      std::string bytes = whole;
      bytes[random.below(round % 2 == 0 ? 48 : std::ssize(bytes))] = static_cast<char>(random.next());
      const std::string path = folder_.write("damaged", bytes);
      try {
        const AudioSpan span = probe_audio(path);
        EXPECT_EQ(std::ssize(read_mono(path, span, 8000)), span.samples_at(8000));
      } catch (const BadAudio&) {
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 100);
}

TEST(Spectrogram, ATonePeaksInItsOwnBinAndBand) {
  const LogMel log_mel{{.rate = 16'000, .stft = {512, 400, 160}, .mels = 40}};
  const std::vector<float> samples = tone(1000, 16'000, 1600);
  const std::vector<std::complex<float>> spectra = Stft{log_mel.shape().stft}.forward(samples);
  ASSERT_EQ(spectra.size(), 11 * 257);
  EXPECT_NEAR(std::abs(spectra[(5 * 257) + 32]), 0.6 * 400 / 4, 0.01);

  // 1 kHz is 15 of the 45.2 mels up to 8 kHz: 13.6 of 41 steps, nearest to the peak of the fourteenth band.
  const std::vector<float> features = log_mel.of(samples);
  const auto frame = std::span{features}.subspan(5 * 40, 40);
  EXPECT_EQ(std::ranges::max_element(frame) - frame.begin(), 13);
}

TEST(Spectrogram, AClipMayBeShorterThanAWindow) {
  const LogMel log_mel{{.mels = 8}};
  for (const int samples : {1, 2, 159}) EXPECT_EQ(log_mel.of(tone(1000, 16'000, samples)).size(), 8);
  EXPECT_TRUE(mentions(refusal_of([] { return Stft{{512, 100, 160}}; }), {"hop <= window", "160, 100"}));
}

TEST(Text, IsNormalisedInAnyScript) {
  EXPECT_EQ(normalised("  \"Don\u2019t,\" she said\u2014twice.\n", {}), "don't she said twice");
  EXPECT_EQ(normalised("E\u0301TE\u0301 Straße", {}), "\u00e9t\u00e9 straße");
  EXPECT_EQ(normalised("ΟΔΟΣ, Привет!", {}), "οδος привет");
  EXPECT_EQ(normalised("今日は、晴れ。", {}), "今日は晴れ");
  EXPECT_EQ(normalised("नमस्ते। दुनिया", {}), "नमस्ते दुनिया");
  EXPECT_EQ(normalised("\u200fa\u200cb\u00a0c", {}), "a\u200cb c");
  EXPECT_EQ(normalised("Well,  Yes!", {.keep_case = true, .keep_punctuation = true}), "Well, Yes!");
}

TEST(Text, AnAlphabetNumbersItsLettersInOrderWhateverTheOrderOfTheData) {
  Alphabet alphabet{"𠮷b"};
  alphabet.add("é ab");
  EXPECT_EQ(alphabet.letters(), " abé𠮷");
  EXPECT_EQ(alphabet.size(), 6);
  EXPECT_THAT(alphabet.encode("a?𠮷 é"), ElementsAre(2, 5, 1, 4));
  EXPECT_EQ(alphabet.lacking("a?x?"), "?x");
  EXPECT_EQ(alphabet.decode(std::vector{5, 1, 4}), "𠮷 é");
}

}  // namespace
}  // namespace lockstep
