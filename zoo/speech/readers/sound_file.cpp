#include "zoo/speech/readers/sound_file.h"

#include <sndfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cmath>

#include "base/text.h"
#include "worker/files/folder.h"
#include "zoo/speech/readers/mp3_length.h"

namespace lockstep {
namespace {

constexpr int kMinRate = 1000;
constexpr int kMaxRate = 768'000;

// Check the file here, because libsndfile reports a failed open in a global that other threads may overwrite.
void require_readable(const std::filesystem::path& path) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0 || ::access(path.c_str(), R_OK) != 0) {
    const std::error_code cause{errno, std::generic_category()};
    if (errno == EIO || errno == ENOMEM || errno == ESTALE) {
      throw std::system_error{cause, "cannot read " + named(path)};
    }
    throw BadAudio{path, errno == ENOENT ? "the file is missing" : "the file cannot be opened: " + cause.message()};
  }
  if (!S_ISREG(status.st_mode)) throw BadAudio{path, "it is not a plain file"};
  if (status.st_size == 0) throw BadAudio{path, "the file is empty"};
}

// Returns zero for compressed formats.
std::int64_t bytes_of_a_sample(int format) {
  switch (format & SF_FORMAT_SUBMASK) {
    case SF_FORMAT_PCM_S8:
    case SF_FORMAT_PCM_U8:
    case SF_FORMAT_ULAW:
    case SF_FORMAT_ALAW:
      return 1;
    case SF_FORMAT_PCM_16:
      return 2;
    case SF_FORMAT_PCM_24:
      return 3;
    case SF_FORMAT_PCM_32:
    case SF_FORMAT_FLOAT:
      return 4;
    case SF_FORMAT_DOUBLE:
      return 8;
    default:
      return 0;
  }
}

// A file in memory, for libsndfile's virtual I/O.
struct MemoryFile {
  std::string bytes;
  sf_count_t position = 0;

  static MemoryFile& of(void* self) { return *static_cast<MemoryFile*>(self); }
  static sf_count_t length(void* self) { return std::ssize(of(self).bytes); }
  static sf_count_t tell(void* self) { return of(self).position; }
  static sf_count_t seek(sf_count_t offset, int whence, void* self) {
    return of(self).position = offset + (whence == SEEK_CUR ? tell(self) : whence == SEEK_END ? length(self) : 0);
  }
  static sf_count_t write(const void* from, sf_count_t count, void* self) {
    MemoryFile& file = of(self);
    file.bytes.resize(std::max(length(self), file.position + count));
    std::copy_n(static_cast<const char*>(from), count, file.bytes.begin() + file.position);
    file.position += count;
    return count;
  }
};

}  // namespace

void SoundFile::Close::operator()(SNDFILE* file) const noexcept { sf_close(file); }

SoundFile::SoundFile(std::filesystem::path path) : path_(std::move(path)) {
  require_readable(path_);
  SF_INFO info{};
  file_.reset(sf_open(path_.c_str(), SFM_READ, &info));
  if (!file_) throw BadAudio{path_, "the file is not WAV, FLAC, MP3 or Ogg sound, or its header is damaged"};
  if (info.samplerate < kMinRate || info.samplerate > kMaxRate) {
    throw BadAudio{path_, text("its rate of ", info.samplerate, " Hz is outside ", kMinRate, " to ", kMaxRate)};
  }
  stated_ = {.frames = info.frames, .rate = info.samplerate, .channels = info.channels};
  format_ = info.format;
}

bool SoundFile::seek(std::int64_t frame) { return sf_seek(file_.get(), frame, SEEK_SET) == frame; }

std::int64_t SoundFile::read(std::span<float> interleaved) {
  return sf_readf_float(file_.get(), interleaved.data(), std::ssize(interleaved) / stated_.channels);
}

// libsndfile silently shortens a truncated WAV, but still reports the size that the data chunk states.
bool SoundFile::lacks_stated_data() const {
  constexpr std::uint32_t kMinUnknownSize = 0x7fff0000;  // Programs that write to a pipe state about 2^31 or 2^32.
  const int container = format_ & SF_FORMAT_TYPEMASK;
  if (container != SF_FORMAT_WAV && container != SF_FORMAT_WAVEX) return false;
  SF_CHUNK_INFO chunk{.id = "data", .id_size = 4};
  const SF_CHUNK_ITERATOR* const found = sf_get_chunk_iterator(file_.get(), &chunk);
  if (found == nullptr || sf_get_chunk_size(found, &chunk) != SF_ERR_NO_ERROR) return false;
  if (chunk.datalen >= kMinUnknownSize) return false;
  const std::int64_t frame_bytes = bytes_of_a_sample(format_) * stated_.channels;
  return frame_bytes > 0 ? chunk.datalen / frame_bytes > stated_.frames
                         : chunk.datalen > std::filesystem::file_size(path_);
}

std::int64_t SoundFile::checked_mp3_frames() const {
  constexpr std::int64_t kTwoMp3Frames = 2304;
  const std::int64_t frames = count_mp3_samples(path_);
  if (frames == 0) throw BadAudio{path_, "the file is damaged or cut short"};
  if (frames < stated_.frames && mp3_states_its_length(path_)) throw BadAudio{path_, "the file is cut short"};
  // libsndfile stops reading at the length that it guessed, so the rest would be lost.
  if (frames - kTwoMp3Frames > stated_.frames) {
    throw BadAudio{path_, "the MP3 holds more sound than its start shows; encode it again"};
  }
  return std::min(frames, stated_.frames);
}

std::int64_t SoundFile::checked_frames() {
  if (lacks_stated_data()) throw BadAudio{path_, "the file is cut short"};
  if (stated_.frames <= 0) throw BadAudio{path_, "the file holds no sound"};
  if ((format_ & SF_FORMAT_TYPEMASK) == SF_FORMAT_MPEG) return checked_mp3_frames();
  std::vector<float> block(stated_.channels);
  if (stated_.frames < SF_COUNT_MAX && seek(stated_.frames - 1) && read(block) == 1) return stated_.frames;

  // Count the frames in a newly opened file: a failed seek may break the decoder, and some codecs cannot seek at all.
  SoundFile reopened{path_};
  block.resize(block.size() * 4096);
  std::int64_t frames = 0;
  while (const std::int64_t more = reopened.read(block)) frames += more;
  const bool states_none = (format_ & SF_FORMAT_TYPEMASK) == SF_FORMAT_FLAC && stated_.frames == SF_COUNT_MAX;
  if (frames < stated_.frames && !states_none) throw BadAudio{path_, "the file is cut short"};
  if (frames == 0) throw BadAudio{path_, "the file holds no sound"};
  return frames;
}

std::string encode_wav(std::span<const float> samples, int rate) {
  constexpr float kFullScale = 32768;
  std::vector<short> levels(samples.size());
  std::ranges::transform(samples, levels.begin(), [](float sample) {
    const float level = std::isnan(sample) ? 0 : std::clamp(sample * kFullScale, -kFullScale, kFullScale - 1);
    return static_cast<short>(std::lrint(level));
  });

  MemoryFile memory;
  SF_VIRTUAL_IO calls{MemoryFile::length, MemoryFile::seek, nullptr, MemoryFile::write, MemoryFile::tell};
  SF_INFO info{.samplerate = rate, .channels = 1, .format = SF_FORMAT_WAV | SF_FORMAT_PCM_16};
  std::unique_ptr<SNDFILE, decltype(&sf_close)> file{sf_open_virtual(&calls, SFM_WRITE, &info, &memory), sf_close};
  if (!file || sf_write_short(file.get(), levels.data(), std::ssize(levels)) != std::ssize(levels)) {
    throw std::runtime_error{text("cannot encode a WAV file at ", rate, " Hz: ", sf_strerror(file.get()))};
  }
  file.reset();  // Completes the header.
  return std::move(memory.bytes);
}

}  // namespace lockstep
