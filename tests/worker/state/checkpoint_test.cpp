#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstring>
#include <thread>

#include "base/random.h"
#include "base/text.h"
#include "tests/support/messages.h"
#include "tests/support/scratch.h"
#include "worker/state/checkpoint/checkpoint_format.h"
#include "worker/state/checkpoint/safetensors_header.h"

namespace lockstep {
namespace {

using Names = std::set<std::string>;

std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span{text}); }

template <class T>
std::vector<T> values_of(const TensorBytes* tensor) {
  std::vector<T> values(tensor->bytes.size() / sizeof(T));
  std::memcpy(values.data(), tensor->bytes.data(), tensor->bytes.size());
  return values;
}

std::string file_with(const std::string& json, std::size_t data_bytes) {
  const std::uint64_t length = json.size();
  return std::string{reinterpret_cast<const char*>(&length), sizeof length} + json + std::string(data_bytes, 'x');
}

// samples/from-python.safetensors was written by safetensors.numpy.save_file.
TEST(Safetensors, ReadsWhatPythonWrites) {
  const SafetensorsFile file{SAMPLES "/from-python.safetensors"};
  EXPECT_EQ(file.metadata(), (Metadata{{"note", "café"}}));
  EXPECT_EQ(values_of<float>(file.find("weight")), (std::vector{1.5F, -2.0F, 0.25F, 8.0F}));
  EXPECT_EQ(file.find("weight")->shape, (std::vector<std::int64_t>{2, 2}));
  EXPECT_EQ(values_of<std::int64_t>(file.find("steps")), std::vector<std::int64_t>{3});
  EXPECT_EQ(file.find("empty")->dtype, "F16");
  EXPECT_EQ(file.find("absent"), nullptr);
}

TEST(Safetensors, WritesTheSameAlignedBytesInAnyOrder) {
  const ScratchFolder folder;
  const TensorBytes odd{"a", "U8", {3}, bytes_of("abc")};
  const TensorBytes wide{"b", "I64", {}, bytes_of("12345678")};
  write_safetensors(folder.path("one"), std::vector{odd, wide}, {});
  write_safetensors(folder.path("two"), std::vector{wide, odd}, {});
  const std::string json =
      R"({"a":{"data_offsets":[8,11],"dtype":"U8","shape":[3]},"b":{"data_offsets":[0,8],"dtype":"I64","shape":[]}}      )";
  EXPECT_EQ(folder.read("one"), file_with(json, 0) + "12345678abc");
  EXPECT_EQ(folder.read("two"), folder.read("one"));
  EXPECT_THROW(write_safetensors(folder.path("x"), std::vector{odd, odd}, {}), std::invalid_argument);
  EXPECT_THROW(write_safetensors(folder.path("x"), std::vector{TensorBytes{"a", "F32", {1}, odd.bytes}}, {}),
               std::invalid_argument);
}

TEST(Safetensors, SaysWhatIsWrongWithAFile) {
  const auto tensor = [](std::string_view dtype, std::string_view shape, std::string_view offsets) {
    return text(R"({"dtype":")", dtype, R"(","shape":)", shape, R"(,"data_offsets":)", offsets, "}");
  };
  const auto one = [](const std::string& entry, std::size_t bytes) {
    return file_with(R"({"t":)" + entry + "}", bytes);
  };
  const std::string good = tensor("F32", "[1]", "[0,4]");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "it is empty"},
      {"abc", "cut short"},
      {std::string(20, '\xff'), "length of a header"},
      {"PK\3\4 and so on", "torch.save"},
      {file_with("[1]", 0), "not a JSON map"},
      {file_with(std::string(100000, '['), 0), "not a JSON map"},
      {file_with(R"({"__metadata__":{"a":1}})", 0), "'a' is not text"},
      {one("7", 0), "has no type"},
      {one(good, 3), "cut short"},
      {one(good, 5), "after its last tensor"},
      {one(tensor("F33", "[1]", "[0,4]"), 4), "unknown type 'F33'"},
      {one(tensor("F32", "[-1]", "[0,4]"), 4), "no valid shape"},
      {one(tensor("F32", "[18446744073709551615]", "[0,4]"), 4), "no valid shape"},
      {one(tensor("F32", "[4611686018427387905]", "[0,4]"), 4), "does not fit"},
      {one(tensor("F32", "[1]", "[4,0]"), 4), "no valid offsets"},
      {one(good + R"(,"u":)" + good, 4), "overlap"},
  };
  ScratchFolder folder;
  for (const auto& [bytes, expected] : cases) {
    const std::string path = folder.write("bad", bytes);
    EXPECT_TRUE(mentions(refusal_of([&] { return SafetensorsFile{path}; }), {path, expected}));
  }
  EXPECT_TRUE(mentions(refusal_of([&] { return SafetensorsFile{folder.path("none")}; }), {"No such file"}));
  EXPECT_TRUE(mentions(refusal_of([&] { return SafetensorsFile{folder.path()}; }), {"is not a file"}));
}

TEST(Safetensors, AnyEditIsRefusedOrStaysWithinTheFile) {
  const std::string whole = ScratchFolder{}.read(SAMPLES "/from-python.safetensors");
  constexpr std::string_view kLetters = "0123456789-.e\"\\[]{},: \xff";
  Random random{1};
  const auto below = [&](std::size_t bound) {
    return static_cast<std::size_t>(random.below(static_cast<std::int64_t>(bound)));
  };
  int accepted = 0;
  for (int round = 0; round < 5000; ++round) {
    std::string edited = whole;
    for (std::size_t edits = 1 + below(3); edits > 0; --edits)
      edited[below(edited.size())] = kLetters[below(kLetters.size())];
    if (below(10) == 0) edited.resize(below(edited.size()));
    const std::span<const std::byte> bytes = bytes_of(edited);
    try {
      const SafetensorsContents contents = parse_safetensors(bytes);
      std::size_t used = contents.header.size();
      for (const TensorBytes& tensor : contents.tensors) {
        ASSERT_GE(tensor.bytes.data(), bytes.data() + contents.header.size());
        ASSERT_LE(tensor.bytes.data() + tensor.bytes.size(), bytes.data() + bytes.size());
        used += tensor.bytes.size();
      }
      ASSERT_EQ(used, bytes.size());
      ++accepted;
    } catch (const InputError& error) {
      ASSERT_STRNE(error.what(), "");
    }
  }
  EXPECT_GT(accepted, 50);
}

class CheckpointTest : public testing::Test {
 protected:
  // Every value of the state is the step's number.
  static void save(CheckpointStore& store, std::int64_t step, bool best = false, std::int64_t count = 4) {
    const std::vector<std::int64_t> state(static_cast<std::size_t>(count), step);
    const TensorBytes tensor{"state", "I64", {count}, std::as_bytes(std::span{state})};
    store.save(step, {&tensor, 1}, {{"data", "abc"}}, best);
  }
  // For a forked child, which must never return into the test program.
  [[noreturn]] void save_until_killed(std::int64_t step, std::int64_t count) noexcept {
    for (;; ++step) save(store_, step, /*best=*/step % 3 == 0, count);
  }
  static std::string name(int step) { return text("step-0000000", step, ".safetensors"); }
  void cut_short(const std::string& file) { folder_.write(file, folder_.read(file).substr(0, 50)); }
  std::string refusal() {
    return refusal_of([&] { return store_.newest(); });
  }

  ScratchFolder folder_;
  RecordingLog log_;
  CheckpointStore store_{folder_.path(), 2, log_};
};

TEST_F(CheckpointTest, KeepsTheLastFewAndTheBest) {
  EXPECT_FALSE(store_.newest());
  EXPECT_FALSE(CheckpointStore(folder_.path("absent"), 1, log_).newest());
  folder_.write("notes.txt", "mine");
  for (int step = 1; step <= 5; ++step) save(store_, step, /*best=*/step <= 2);
  EXPECT_EQ(folder_.names(), (Names{"best.safetensors", "notes.txt", name(4), name(5)}));
  EXPECT_EQ(open_checkpoint(folder_.path("best.safetensors")).step, 2);
  const Checkpoint newest = store_.newest().value();
  EXPECT_EQ(newest.step, 5);
  EXPECT_EQ(values_of<std::int64_t>(newest.file.find("state")), std::vector<std::int64_t>(4, 5));
  EXPECT_EQ(newest.file.metadata().at("data"), "abc");
  EXPECT_EQ(log_.lines(), "");
}

TEST_F(CheckpointTest, OpensFormatOneForGood) {
  const Checkpoint old = CheckpointStore(SAMPLES "/format-1", 1, log_).newest().value();
  EXPECT_EQ(old.step, 7);
  EXPECT_EQ(values_of<float>(old.file.find("weight")), (std::vector{1.5F, -2.0F, 0.25F, 8.0F}));
}

TEST_F(CheckpointTest, OpensFormatTwoForGood) {
  const Checkpoint old = CheckpointStore(SAMPLES "/format-2", 1, log_).newest().value();
  EXPECT_EQ(old.step, 7);
  EXPECT_EQ(values_of<float>(old.file.find("base")), (std::vector{1.5F, -2.0F}));
  EXPECT_EQ(values_of<float>(old.file.find("teacher")), (std::vector{5.0F, 6.0F}));  // The frozen file has 3 and 4.
}

TEST_F(CheckpointTest, NoticesEveryCutAndEveryChangedByte) {
  save(store_, 1);
  const std::string whole = folder_.read(name(1));
  for (std::size_t at = 0; at < whole.size(); ++at) {
    ASSERT_THROW(open_checkpoint(folder_.write("cut", whole.substr(0, at))), InputError) << at;
    // The last mask turns the header's padding into tabs, which JSON does not mind.
    for (const int mask : {0x01, 0xff, ' ' ^ '\t'}) {
      std::string changed = whole;
      changed[at] = static_cast<char>(changed[at] ^ mask);
      ASSERT_THROW(open_checkpoint(folder_.write("changed", changed)), InputError) << at << " ^ " << mask;
    }
  }
}

TEST_F(CheckpointTest, PassesOverDamagedFilesAndKeepsThem) {
  CheckpointStore earlier{folder_.path(), 3, log_};
  for (const int step : {1, 3, 5}) save(earlier, step);
  cut_short(name(3));
  cut_short(name(5));
  EXPECT_EQ(store_.newest().value().step, 1);
  EXPECT_TRUE(mentions(log_.lines(), {"passing over", name(3), name(5), "cut short"}));
  save(store_, 5);
  EXPECT_EQ(folder_.names(), (Names{name(1), name(5), name(3) + ".damaged", name(5) + ".damaged"}));
}

TEST_F(CheckpointTest, LaterFilesNeverCrowdOutTheOneJustSaved) {
  folder_.write(name(8), "junk");
  folder_.write(name(9), "junk");
  save(store_, 1);
  save(store_, 2);
  EXPECT_EQ(folder_.names(), (Names{name(1), name(2), name(8), name(9)}));
}

TEST_F(CheckpointTest, FallsBackOnTheBestAndThenRefusesToStartOver) {
  save(store_, 1, /*best=*/true);
  cut_short(name(1));
  EXPECT_EQ(store_.newest().value().path, folder_.path("best.safetensors"));
  cut_short("best.safetensors");
  EXPECT_TRUE(mentions(refusal(), {"no checkpoint", name(1), "best.safetensors", "--out"}));
}

TEST_F(CheckpointTest, RefusesANewerFormat) {
  save(store_, 1);
  write_safetensors(folder_.path(name(2)), {}, {{"lockstep.format", "4"}});
  EXPECT_TRUE(mentions(refusal(), {name(2), "format 4", "reads up to 3"}));
}

TEST_F(CheckpointTest, AFullDiskLeavesTheLastOneWhole) {
  save(store_, 1, /*best=*/true);
  for (const bool best : {false, true}) {
    std::string message;
    {
      const FileSizeLimit full{4096};
      message = refusal_of<std::system_error>([&] { save(store_, 2, best, 1 << 17); });
    }
    EXPECT_TRUE(mentions(message, {folder_.path(), "1.0 MiB"}));
    EXPECT_EQ(folder_.names(), (Names{"best.safetensors", name(1)}));
    EXPECT_EQ(store_.newest().value().step, 1);
  }
}

TEST_F(CheckpointTest, AKilledWriterLeavesAWholeCheckpointAndNoLitterForLong) {
  constexpr std::int64_t kCount = 1 << 15;
  save(store_, 1, /*best=*/true, kCount);
  Random random{2};
  for (int round = 0; round < 20; ++round) {
    const std::int64_t before = store_.newest().value().step;
    const pid_t writer = ::fork();
    ASSERT_GE(writer, 0);
    if (writer == 0) save_until_killed(before + 1, kCount);
    std::this_thread::sleep_for(std::chrono::microseconds{random.below(10'000)});
    ::kill(writer, SIGKILL);
    ::waitpid(writer, nullptr, 0);
    const Checkpoint after = store_.newest().value();
    ASSERT_GE(after.step, before);
    ASSERT_EQ(values_of<std::int64_t>(after.file.find("state")), std::vector<std::int64_t>(kCount, after.step));
  }
  EXPECT_EQ(log_.lines(), "");
  folder_.write(".best.safetensors.123.lockstep-partial", "half");
  save(store_, store_.newest().value().step + 1);
  EXPECT_EQ(folder_.names().size(), 3U);
}

}  // namespace
}  // namespace lockstep
