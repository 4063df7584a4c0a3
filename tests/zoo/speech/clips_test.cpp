#include "zoo/speech/readers/clips.h"

#include <gmock/gmock.h>

#include "base/text.h"
#include "tests/support/messages.h"
#include "tests/support/scratch.h"

namespace lockstep {
namespace {

using Lines = std::vector<std::string>;

class Clips : public testing::Test {
 protected:
  Clips() {
    for (const ModelOption& option : manifest_options()) settings_.model_options[option.name] = option.default_value;
    settings_.cache = folder_.path(".cache");
    settings_.eval_share = 0;
  }

  // The format is detected from the contents, so these files are all WAV whatever their names.
  void sound(const std::string& name, int samples = 800) {
    folder_.write(name, encode_wav(std::vector<float>(samples, 0.5), 8000));
  }

  void numbered(const std::string& manifest, int count, const std::string& more_rows = "") {
    std::string rows = "path,text\n";
    for (int number = 0; number < count; ++number) {
      sound(text(number, ".wav"));
      rows += text(number, ".wav,n", number, "\n");
    }
    folder_.write(manifest, rows + more_rows);
  }

  ClipSets read(const std::string& data, const ClipRules& rules = {}) {
    settings_.data = folder_.path(data);
    return read_clip_sets(settings_, rules, log_);
  }

  static Lines said(const std::vector<Clip>& clips) {
    Lines transcripts;
    for (const Clip& clip : clips) transcripts.push_back(clip.transcript);
    return transcripts;
  }

  ScratchFolder folder_;
  Settings settings_;
  RecordingLog log_;
};

TEST_F(Clips, PathsStartFromTheManifestAndAnEvaluationSetIsFoundBesideIt) {
  sound("set/sound/a.wav", 1200);
  sound("b.wav");
  folder_.write("set/Train.csv", text("path,text\nsound\\a.wav,Yes!\n../b.wav,no\n", folder_.path("b.wav"), ",so\n"));
  folder_.write("set/Test.csv", "path,text\nsound/a.wav,test\n");
  folder_.write("set/.DS_Store", "");
  folder_.write("set/README.txt", "about, it");
  for (const char* data : {"set", "set/", "set/Train.csv", ""}) {
    const ClipSets sets = read(data);
    EXPECT_EQ(said(sets.train), (Lines{"yes", "no", "so"})) << data;
    EXPECT_EQ(said(sets.eval), Lines{"test"}) << data;
    EXPECT_EQ(sets.train[0].read(16'000).size(), 2400);
  }
  folder_.write("set/dev.csv", "path,text\nsound/a.wav,dev\n");
  EXPECT_EQ(said(read("set").eval), Lines{"dev"});
  settings_.eval_data = folder_.path("set/Test.csv");
  EXPECT_EQ(said(read("set").eval), Lines{"test"});
}

TEST_F(Clips, LibriSpeechTrainsOnEachTrainingPartAndEvaluatesOnDevClean) {
  for (const std::string part : {"train-clean-100", "train-other-500", "dev-clean", "test-clean"}) {
    sound("LibriSpeech/" + part + "/19/198/19-198-0000.flac");
    folder_.write("LibriSpeech/" + part + "/19/198/19-198.trans.txt", "19-198-0000 IT'S " + part + "\n");
  }
  folder_.write("LibriSpeech/SPEAKERS.TXT", "19 | F | train-clean-100");
  EXPECT_EQ(said(read("LibriSpeech").train), (Lines{"it's train clean 100", "it's train other 500"}));
  EXPECT_EQ(said(read("").eval), Lines{"it's dev clean"});
  EXPECT_EQ(said(read("LibriSpeech/train-other-500").train), Lines{"it's train other 500"});
  EXPECT_EQ(said(read("LibriSpeech/train-other-500").eval), Lines{"it's dev clean"});
  EXPECT_EQ(said(read("LibriSpeech/test-clean").eval), Lines{});
}

TEST_F(Clips, CommonVoiceAndLjSpeechKeepTheirSoundInAFolder) {
  sound("cv/en/clips/a.mp3");
  for (const std::string part : {"validated", "invalidated", "other"}) {
    folder_.write("cv/en/" + part + ".tsv", "client_id\tpath\tsentence_id\tsentence\n9f\ta.mp3\te1\t" + part + "\n");
  }
  EXPECT_EQ(said(read("cv").train), Lines{"validated"});
  folder_.write("cv/en/train.tsv", "client_id\tpath\tsentence\n9f\ta.mp3\ttrain\n");
  EXPECT_EQ(said(read("cv").train), Lines{"train"});

  sound("lj/wavs/LJ001-0001.wav");
  folder_.write("lj/metadata.csv", "LJ001-0001|In 1, Two|In one, Two\n");
  EXPECT_EQ(said(read("lj", {.text = {.keep_punctuation = true}}).train), Lines{"in one, two"});
}

TEST_F(Clips, AFolderWithoutExactlyOneManifestIsRefused) {
  numbered("a.csv", 1);
  numbered("b.csv", 1);
  EXPECT_TRUE(mentions(refusal_of([&] { return read(""); }), {"'a.csv', 'b.csv'", "--data"}));
  EXPECT_TRUE(mentions(refusal_of([&] { return read("0.wav"); }), {"is a sound file"}));
  EXPECT_TRUE(mentions(refusal_of([&] { return read("gone"); }), {"does not exist"}));
  sound("bare/wavs/a.wav");
  EXPECT_TRUE(mentions(refusal_of([&] { return read("bare"); }), {"bare' holds no manifest"}));
}

TEST_F(Clips, TheSplitFollowsTheSeed) {
  numbered("all.csv", 20);
  settings_.eval_share = 0.25;
  const ClipSets sets = read("all.csv");
  EXPECT_EQ(sets.train.size(), 15);
  EXPECT_EQ(sets.eval.size(), 5);
  for (const std::string& held : said(sets.eval)) EXPECT_THAT(said(sets.train), testing::Not(testing::Contains(held)));
  EXPECT_EQ(fingerprint_of_clips(read("all.csv").eval), fingerprint_of_clips(sets.eval));
  settings_.seed = 1;
  EXPECT_NE(fingerprint_of_clips(read("all.csv").eval), fingerprint_of_clips(sets.eval));
}

TEST_F(Clips, BadClipsAreNamedByFileAndLineUpToAShare) {
  numbered("all.csv", 10, "gone.wav,a\nempty.wav,a\ncut.wav,a\n0.wav,?!\n1.wav,unwanted\n");
  folder_.write("empty.wav", "");
  folder_.write("cut.wav", folder_.read("0.wav").substr(0, 500));
  const ClipRules rules{.fault_of = [](const Clip& clip) { return clip.transcript == "unwanted" ? "it is odd" : ""; }};
  EXPECT_TRUE(mentions(refusal_of([&] { return read("all.csv", rules); }),
                       {"5 of 15 clips", "5%", "--max-bad-share", "gone.wav", "line 12"}));

  settings_.max_bad_share = 0.4;
  const ClipSets sets = read("all.csv", rules);
  EXPECT_EQ(sets.train.size(), 10);
  EXPECT_EQ(sets.skipped, 5);
  EXPECT_TRUE(mentions(log_.lines(), {"gone.wav' ('", "all.csv', line 12): the file is missing",
                                      "line 13): the file is empty", "line 14): the file is cut short",
                                      "line 15): it has no transcript", "line 16): it is odd", "skipped 5 of 15"}));
}

TEST_F(Clips, AFileMayBeLongerThanTheLimitIfItsClipsAreNot) {
  folder_.write("talk.wav", encode_wav(std::vector<float>(700'000), 1000));
  folder_.write("all.csv",
                "path,text,start,end\ntalk.wav,a,1,2.5\ntalk.wav,b,699,700.05\ntalk.wav,c,,\ntalk.wav,d,699,705\n");
  settings_.max_bad_share = 0.5;
  const ClipSets sets = read("all.csv");
  ASSERT_EQ(said(sets.train), (Lines{"a", "b"}));
  EXPECT_EQ(sets.train[0].span.first, 1000);
  EXPECT_EQ(sets.train[0].span.frames, 1500);
  EXPECT_EQ(sets.train[1].read(1000).size(), 1000);
  EXPECT_TRUE(
      mentions(log_.lines(), {"line 4): it lasts 700.0 s", "line 5): the part from 699 to 705 s is not within"}));
}

}  // namespace
}  // namespace lockstep
