// Tests which events survive restarts and faults. That TensorBoard itself reads the files is tested in tests/jobs.
#include <gmock/gmock.h>

#include <cmath>

#include "proto/tensorboard.pb.h"
#include "tests/support/messages.h"
#include "tests/support/scratch.h"
#include "worker/report/run_folder.h"
#include "worker/report/tfrecord.h"

namespace lockstep {
namespace {

using Steps = std::vector<std::int64_t>;

class TensorBoardTest : public testing::Test {
 protected:
  TensorBoardTest() { settings_.model = model_.name; }

  std::unique_ptr<RunFolder> begin(std::int64_t step) {
    auto run = std::make_unique<RunFolder>(folder_.path(), log_);
    run->begin(settings_, model_, step);
    return run;
  }

  static void take_steps(RunFolder& run, int first, int last) {
    for (int step = first; step <= last; ++step) run.append(StepRecord{.step = step, .loss = 0.5, .step_ms = 1});
  }

  [[nodiscard]] Steps steps_of(std::string_view tag) const {
    Steps steps;
    for (const std::string& name : folder_.names("tensorboard")) {
      std::ifstream file{folder_.path("tensorboard/" + name), std::ios::binary};
      while (const std::optional<std::string> record = read_record(file)) {
        board::Event event;
        EXPECT_TRUE(event.ParseFromString(*record));
        for (const board::Value& value : event.summary().value()) {
          if (value.tag() == tag) steps.push_back(event.step());
        }
      }
    }
    return steps;
  }

  ScratchFolder folder_;
  RecordingLog log_;
  ModelInfo model_{.name = "net"};
  Settings settings_;
};

TEST_F(TensorBoardTest, AResumeDropsLaterStepsFromEveryFile) {
  take_steps(*begin(0), 1, 4);
  take_steps(*begin(3), 4, 6);
  begin(6);
  EXPECT_EQ(steps_of("train/loss"), (Steps{1, 2, 3, 4, 5, 6}));
  const auto run = begin(2);
  take_steps(*run, 3, 4);
  EXPECT_EQ(steps_of("train/loss"), (Steps{1, 2, 3, 4}));
  run->begin(settings_, model_, 0);
  take_steps(*run, 1, 1);
  EXPECT_EQ(steps_of("train/loss"), Steps{1});
}

TEST_F(TensorBoardTest, WhatIsRedoneAtTheStepOfACheckpointAppearsOnce) {
  take_steps(*begin(0), 1, 2);
  for (int start = 0; start < 3; ++start) {
    const auto run = begin(2);
    run->append(2, Evaluation{1, {{"loss", 1}}});
    run->append(2, "eval/picture", Bitmap{1, 1, {1, 2, 3}});
    take_steps(*run, 3, 3);
  }
  EXPECT_EQ(steps_of("eval/loss"), Steps{2});
  EXPECT_EQ(steps_of("eval/picture"), Steps{2});
  EXPECT_EQ(steps_of("train/loss"), (Steps{1, 2, 3}));
}

TEST_F(TensorBoardTest, ATornRecordIsDroppedAndOthersFilesAreLeft) {
  take_steps(*begin(0), 1, 2);
  const std::string name = "tensorboard/" + *folder_.names("tensorboard").begin();
  const std::string whole = folder_.read(name);
  const std::string next = framed_record("a record");
  folder_.write("tensorboard/events.out.tfevents.1.mine", "mine");
  for (std::size_t torn_at = 1; torn_at < next.size(); torn_at += 3) {
    folder_.write(name, whole + next.substr(0, torn_at));
    begin(2);
    EXPECT_EQ(folder_.read(name), whole);
  }
  EXPECT_EQ(folder_.read("tensorboard/events.out.tfevents.1.mine"), "mine");
}

TEST_F(TensorBoardTest, AFullDiskLosesNoEvent) {
  const auto run = begin(0);
  {
    const FileSizeLimit full{300};
    take_steps(*run, 1, 3);
  }
  take_steps(*run, 4, 4);
  EXPECT_EQ(steps_of("train/loss"), (Steps{1, 2, 3, 4}));
  EXPECT_TRUE(mentions(log_.lines(), {"tfevents", "Training goes on"}));
}

TEST_F(TensorBoardTest, ASkippedStepHasNoLoss) {
  begin(0)->append(StepRecord{.step = 1, .loss = NAN, .skipped = true});
  EXPECT_EQ(steps_of("train/loss"), Steps{});
  EXPECT_EQ(steps_of("train/lr"), Steps{1});
}

TEST_F(TensorBoardTest, ARunContinuesWhenEventsAreOffOrUnwritable) {
  settings_.tensorboard = false;
  take_steps(*begin(0), 1, 1);
  EXPECT_FALSE(folder_.names().contains("tensorboard"));

  settings_.tensorboard = true;
  folder_.write("tensorboard", "a file in the way");
  take_steps(*begin(0), 1, 1);
  EXPECT_TRUE(mentions(log_.lines(), {"tensorboard", "goes on without"}));
}

TEST(HeatMap, PutsTheFirstRowAtTheBottomAndMarksWhatIsNotFinite) {
  const std::vector<float> values{-3, NAN, 5, -3};
  EXPECT_THAT(heat_map(values, 2, 2).rgb, testing::ElementsAre(255, 244, 120, 16, 12, 56, 16, 12, 56, 255, 0, 0));
  EXPECT_THAT(heat_map(std::vector<float>{7}, 1, 1).rgb, testing::ElementsAre(16, 12, 56));
}

}  // namespace
}  // namespace lockstep
