#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>

#include "base/host.h"
#include "base/text.h"
#include "tests/support/messages.h"
#include "tests/support/scratch.h"
#include "worker/report/progress.h"
#include "worker/report/progress_meter.h"
#include "worker/report/run_folder.h"

namespace lockstep {
namespace {

StepRecord step_record(std::int64_t step) { return {step, 1, 0.5, 0.25, 100, 2, 10}; }

std::string step_line(int step) {
  return text(R"({"step":)", step,
              R"(,"epoch":1,"loss":0.5,"lr":0.25,"samples":100,"workers":2,"step_ms":10.0,"grad_norm":0.0})", "\n");
}

class RunFolderTest : public testing::Test {
 protected:
  RunFolderTest() {
    settings_.model = model_.name;
    settings_.model_options["dim"] = std::int64_t{8};
  }

  std::unique_ptr<RunFolder> open() { return std::make_unique<RunFolder>(folder_.path("a/run"), log_); }
  std::unique_ptr<RunFolder> begin(std::int64_t step) {
    auto run = open();
    run->begin(settings_, model_, step);
    return run;
  }
  void leave_work() { write("checkpoints/step-00000002.safetensors", "stand-in"); }
  void write(const std::string& name, std::string_view contents) { folder_.write("a/run/" + name, contents); }
  [[nodiscard]] std::string read(const std::string& name) const { return folder_.read("a/run/" + name); }
  std::string refusal(std::int64_t step) {
    return refusal_of([&] { return begin(step); });
  }

  ScratchFolder folder_;
  RecordingLog log_;
  ModelInfo model_{.name = "net", .options = {{"dim", "Width", std::int64_t{4}}}};
  Settings settings_;
};

TEST_F(RunFolderTest, ASecondJobIsRefused) {
  auto first = open();
  EXPECT_TRUE(mentions(refusal(0), {"another job", text("pid ", ::getpid(), " on ", host_name())}));
  first.reset();
  write(".summary.json.1.lockstep-partial", "half");
  EXPECT_EQ(open()->path(), folder_.path("a/run"));
  EXPECT_EQ(folder_.names("a/run"), std::set<std::string>{".lock"});
}

TEST_F(RunFolderTest, AFolderThatCannotBeWrittenIsRefusedAtOnce) {
  std::string on_full_disk;
  {
    const FileSizeLimit full{0};
    on_full_disk = refusal(0);
  }
  EXPECT_TRUE(mentions(on_full_disk, {"cannot write", "a/run", "--out"}));
  const std::string file = folder_.write("file", "");
  EXPECT_TRUE(mentions(refusal_of([&] { RunFolder{file, log_}; }), {file, "--out"}));
  EXPECT_TRUE(mentions(refusal_of([&] { RunFolder{file + "/run", log_}; }), {file, "--out"}));
}

TEST_F(RunFolderTest, EachStepAppearsOnceAfterAResume) {
  const Evaluation evaluation{21, {{"loss", 1.5}}};
  const std::string evaluation_line = "{\"step\":2,\"eval\":{\"samples\":21,\"loss\":1.5}}\n";
  auto run = begin(0);
  run->append(step_record(1));
  EXPECT_EQ(read("metrics.jsonl"), step_line(1));
  run->append(step_record(2));
  run->append(2, evaluation);
  run->append(step_record(3));
  run.reset();
  leave_work();

  run = begin(2);
  run->append(2, evaluation);
  run->append(step_record(3));
  const std::string three_steps = step_line(1) + step_line(2) + evaluation_line + step_line(3);
  EXPECT_EQ(read("metrics.jsonl"), three_steps);
  run.reset();

  write("metrics.jsonl", three_steps + R"({"step":4,"epo)");
  begin(4)->append(step_record(5));
  EXPECT_EQ(read("metrics.jsonl"), three_steps + step_line(5));
}

TEST_F(RunFolderTest, ASkippedStepIsStillJson) {
  begin(0)->append({.step = 1, .loss = NAN, .skipped = true});
  EXPECT_TRUE(mentions(read("metrics.jsonl"), {R"("loss":null)", R"("skipped":true)"}));
}

TEST_F(RunFolderTest, AFullDiskIsReportedOnceAndLosesNoLine) {
  settings_.tensorboard = false;
  const auto run = begin(0);
  {
    const FileSizeLimit full{100};
    for (int step = 1; step <= 3; ++step) run->append(step_record(step));
  }
  run->append(step_record(4));
  EXPECT_EQ(read("metrics.jsonl"), step_line(1) + step_line(2) + step_line(3) + step_line(4));
  EXPECT_EQ(std::ranges::count(log_.lines(), '\n'), 1);
  {
    const FileSizeLimit full{10};
    run->write_summary({});
  }
  EXPECT_TRUE(mentions(log_.lines(), {"metrics.jsonl", "summary.json"}));
}

TEST_F(RunFolderTest, WritesTheSummary) {
  begin(0)->write_summary({.status = RunStatus::kStopped,
                           .reason = "a \"signal\"",
                           .steps = 7,
                           .eval = Evaluation{21, {{"recall@10", 0.5}}},
                           .ranks = {{1, "b", 2, 3, 4, {{"compute", 1.5}}}}});
  EXPECT_TRUE(mentions(read("summary.json"), {R"("status": "stopped")", R"("reason": "a \"signal\"")", R"("steps": 7)",
                                              R"("recall@10": 0.5)", R"("bytes_sent": 3)", R"("compute": 1.5)"}));
}

TEST_F(RunFolderTest, WorkOfOtherSettingsIsLeftAsItIs) {
  begin(0)->write_summary({.status = RunStatus::kFinished});
  leave_work();
  const std::string before = read("job.toml") + read("summary.json");
  EXPECT_EQ(open()->stored_settings(model_).value().option<std::int64_t>("dim"), 8);

  settings_.lr = 0.5;
  settings_.model_options["dim"] = std::int64_t{16};
  EXPECT_TRUE(mentions(refusal(2), {"lr was 0.001 and is now 0.5", "dim was 8 and is now 16", "--out"}));
  settings_.model = model_.name = "other";
  EXPECT_TRUE(mentions(refusal(2), {"model was 'net' and is now 'other'"}));
  open()->write_summary({.status = RunStatus::kFailed});
  EXPECT_EQ(read("job.toml") + read("summary.json"), before);
}

TEST_F(RunFolderTest, EditingTheStoredJobFileDoesNotRewriteHistory) {
  begin(0);
  leave_work();
  write("job.toml", "model = 'net'\ndim = 8\nlr = 0.5\n");
  settings_.lr = 0.5;
  EXPECT_TRUE(mentions(refusal(2), {"lr was 0.001"}));
}

TEST_F(RunFolderTest, ARunCanBeExtendedAndAFailedStartReplaced) {
  begin(0)->append(step_record(1));
  settings_.lr = 0.5;
  begin(0);
  EXPECT_EQ(read("metrics.jsonl"), "");
  leave_work();
  settings_.epochs = 9;
  begin(2);
  EXPECT_TRUE(mentions(read("job.toml"), {"lr = 0.5\n", "epochs = 9\n"}));
}

TEST_F(RunFolderTest, TheUsersOwnFilesAreNotLost) {
  write("job.toml", "# my notes\n");
  begin(0);
  EXPECT_EQ(read("job.original.toml"), "# my notes\n");
  write("model.safetensors", "stand-in");
  EXPECT_TRUE(mentions(refusal(0), {"a trained model", "--init"}));
}

std::vector<int> steps_shown(bool terminal, int steps, double seconds_each) {
  ProgressMeter meter{terminal, steps};
  std::vector<int> shown;
  for (int step = 1; step <= steps; ++step) {
    if (meter.record(step_record(step), step * seconds_each)) shown.push_back(step);
  }
  return shown;
}

TEST(Progress, ALogGetsTheFirstStepTheLastAndOneEveryFewSeconds) {
  EXPECT_EQ(steps_shown(/*terminal=*/false, 25, 0.5), (std::vector{1, 11, 21, 25}));
}

TEST(Progress, ATerminalIsRedrawnAtMostTenTimesASecond) {
  EXPECT_EQ(steps_shown(/*terminal=*/true, 10, 1.0 / 32), (std::vector{1, 5, 9}));
}

TEST(Progress, TheBarFitsAnyWidth) {
  ProgressMeter meter{/*terminal=*/true, 400};
  for (int step = 101; step <= 200; ++step) meter.record(step_record(step), step * 0.5);
  EXPECT_EQ(meter.line(), "step 200/400  epoch 1  loss 0.5000  200 samples/s  1m40s left");
  EXPECT_EQ(meter.bar(75), "[#####.....] " + meter.line());
  EXPECT_EQ(meter.bar(30), "step 200/400  loss 0.5000");
  for (std::size_t columns = 2; columns < 200; ++columns) EXPECT_LT(meter.bar(columns).size(), columns);
}

TEST(Progress, ARunThatStopsEarlyShowsItsLastStep) {
  testing::internal::CaptureStderr();
  {
    Console console;
    Progress progress{console, /*terminal=*/false, 100};
    for (int step = 1; step <= 3; ++step) progress.show(step_record(step));
    progress.show(3, {1000, {{"accuracy", 0.875}}});
  }
  EXPECT_TRUE(mentions(testing::internal::GetCapturedStderr(),
                       {"step 1/100", "step 3/100", "1,000 samples:  accuracy 0.8750"}));
}

}  // namespace
}  // namespace lockstep
