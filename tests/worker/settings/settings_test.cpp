#include <gtest/gtest.h>

#include "base/text.h"
#include "tests/support/encodings.h"
#include "tests/support/messages.h"
#include "tests/support/scratch.h"
#include "worker/settings/command_line.h"
#include "worker/settings/job_file.h"
#include "worker/settings/keys.h"
#include "worker/settings/resolve.h"

namespace lockstep {
namespace {

using Words = std::vector<std::string>;

class SettingsTest : public testing::Test {
 protected:
  SettingsTest() {
    models_[1].defaults.batch = 2048;
    models_[1].defaults.micro_batch = 256;
    models_[1].defaults.cudnn_autotune = true;
    models_[1].options = {{"dim", "Width", std::int64_t{64}, 1, 4096},
                          {"temperature", "Softness", 0.1},
                          {"correct", "For popularity", true},
                          {"user-column", "Which", std::string{}}};
    std::filesystem::current_path(folder_.path());
  }
  ~SettingsTest() override { std::filesystem::current_path(started_in_); }

  [[nodiscard]] Command command(const Words& words) const { return parse_command_line(words, models_); }
  [[nodiscard]] Settings parse(const Words& words) const { return command(words).settings; }
  [[nodiscard]] std::string refusal(const Words& words) const {
    return refusal_of([&] { return command(words); });
  }
  std::string file_refusal(std::string_view job) {
    folder_.write("job.toml", job);
    return refusal({"job.toml"});
  }

  std::filesystem::path started_in_ = std::filesystem::current_path();
  ScratchFolder folder_;
  std::vector<ModelInfo> models_{{"cifar-cnn", "A small net"}, {"two-tower", "A recommender"}};
};

TEST_F(SettingsTest, FlagsWinOverTheFileAndTheFileOverTheModel) {
  EXPECT_EQ(parse({}).out, "runs/cifar-cnn");
  folder_.write("lockstep.toml", "model = 'two-tower'\nlr = 1\nweight_decay = 0.5\ndim = 8\nexact = true\n");
  const Command both = command({"--lr", "0.25", "--no-exact", "--lr=0.125"});
  EXPECT_EQ(both.job_file, "lockstep.toml");
  EXPECT_EQ(both.settings.batch, 2048);
  EXPECT_EQ(both.settings.weight_decay, 0.5);
  EXPECT_EQ(both.settings.lr, 0.125);
  EXPECT_FALSE(both.settings.exact);
  EXPECT_EQ(both.settings.option<std::int64_t>("dim"), 8);
  EXPECT_EQ(both.settings.option<double>("temperature"), 0.1);
  EXPECT_EQ(both.given, (std::set<std::string>{"model", "lr", "weight-decay", "dim", "exact"}));
  EXPECT_EQ(parse({folder_.write("other.toml", "")}).model, "cifar-cnn");
}

TEST_F(SettingsTest, ReadsValuesAsPeopleTypeThem) {
  const Settings settings = parse({"--model", "Two_Tower", "--micro_batch", "auto", "--memory-limit", "2GiB", "--steps",
                                   "1e4", "--sparse-scheme", "hashed-owners", "--optimizer", "SGD", "--correct=no",
                                   "--init=", "--seed", "9223372036854775807"});
  EXPECT_EQ(settings.model, "two-tower");
  EXPECT_EQ(settings.micro_batch, 0);
  EXPECT_EQ(settings.memory_limit, 2ULL << 30);
  EXPECT_EQ(settings.steps, 10000);
  EXPECT_EQ(settings.sparse_scheme, SparseScheme::kHashedOwners);
  EXPECT_EQ(settings.optimizer, Optimizer::kSgd);
  EXPECT_FALSE(settings.option<bool>("correct"));
  EXPECT_EQ(settings.init, "");
  EXPECT_EQ(settings.seed, INT64_MAX);
}

TEST_F(SettingsTest, ChoicesFollowTheirEnumerations) {
  const Settings settings = parse({"--optimizer=adagrad", "--schedule=step", "--precision=fp16", "--device=cuda",
                                   "--transport=tcp", "--wire=bf16", "--sparse-scheme=dense"});
  EXPECT_EQ(settings.optimizer, Optimizer::kAdagrad);
  EXPECT_EQ(settings.schedule, ScheduleShape::kStep);
  EXPECT_EQ(settings.precision, Precision::kFp16);
  EXPECT_EQ(settings.device, DeviceChoice::kCuda);
  EXPECT_EQ(settings.transport, TransportChoice::kTcp);
  EXPECT_EQ(settings.wire, WireFormat::kBf16);
  EXPECT_EQ(settings.sparse_scheme, SparseScheme::kDense);
}

TEST_F(SettingsTest, BadFlagsSayWhatToDo) {
  const std::vector<std::pair<Words, std::string>> cases{
      {{"--bach", "3"}, "unknown flag '--bach'; did you mean --batch?"},
      {{"--batch-size=3"}, "did you mean --batch?"},
      {{"--learning_rate", "1"}, "did you mean --lr?"},
      {{"--model", "twotower"}, "did you mean two-tower?"},
      {{"--optimizer", "adam"}, "one of sgd, adamw, adagrad, rowwise-adagrad, not 'adam'; did you mean adamw?"},
      {{"--dim", "3"}, "--dim is an option of the model two-tower"},
      {{"--model", "two-tower", "--dim", "5000"}, "--dim must be at most 4096"},
      {{"--batch"}, "needs a value"},
      {{"--out", "--exact"}, "--out needs a value"},
      {{"--batch", "0"}, "--batch must be at least 1, not '0'"},
      {{"--batch", "1.5"}, "a whole number"},
      {{"--batch", "auto"}, "a whole number"},
      {{"--seed", "9223372036854775808"}, "at most 63 bits"},
      {{"--lr", "nan"}, "must be a number"},
      {{"--lr", "0,1"}, "must be a number"},
      {{"--ema", "1"}, "must be below 1"},
      {{"--timeout", "0"}, "must be above 0"},
      {{"--memory-limit", "2"}, "give a unit"},
      {{"--exact", "false"}, "--no-exact"},
      {{"a.toml", "b.toml"}, "only one job file"},
      {{"a.toml"}, "there is no job file 'a.toml'"},
      {{folder_.write("ratings.csv", "user,item\n1,2\n")}, "put --data before it"},
      {{"--epochs", "1", "--steps", "2"}, "--epochs 1 and --steps 2"},
      {{"--exact", "--wire", "bf16"}, "--wire bf16 does not go with --exact"},
      {{"--exact", "--cudnn-autotune"}, "--cudnn-autotune does not go with --exact"},
      {{"--exact", "--cuda-graphs"}, "--cuda-graphs does not go with --exact"},
      {{"--device", "cpu", "--transport", "nccl"}, "NCCL joins GPUs only"},
      {{"--micro-batch", "200"}, "at most 128"},
      {{"--warmup", "2.5"}, "nor a whole number of steps"},
  };
  for (const auto& [words, expected] : cases) EXPECT_TRUE(mentions(refusal(words), {expected})) << joined(words, " ");
}

TEST_F(SettingsTest, BadJobFilesAreNamedByLine) {
  EXPECT_EQ(file_refusal("lr = 1\n\nepocs = 3\n"), "'job.toml', line 3: unknown key 'epocs'; did you mean epochs?");
  EXPECT_EQ(file_refusal("# hi\r\nbatch = -1\r\n"), "'job.toml', line 2: batch must be at least 1, not '-1'");
  EXPECT_TRUE(mentions(file_refusal("lr = 1\nmodel = two-tower\n"), {"line 2", "not valid TOML"}));
  EXPECT_TRUE(mentions(file_refusal("data = \"C:\\data\""), {"line 1", "single quotes"}));
  EXPECT_TRUE(mentions(file_refusal("data = “x”"), {"straight quotes"}));
  EXPECT_TRUE(mentions(file_refusal("lr = 1\nlr = 2\n"), {"line 2", "second time"}));
  EXPECT_TRUE(mentions(file_refusal("stop-at = 1\nstop_at = 2\n"), {"also set on line 1"}));
  EXPECT_TRUE(mentions(file_refusal("\n[training]\nlr = 1\n"), {"line 2", "top level"}));
  EXPECT_TRUE(mentions(file_refusal("lr = [1, 2]\n"), {"line 1", "takes one"}));
  EXPECT_TRUE(mentions(file_refusal("epochs = 1\nsteps = 2\n"), {"line 1", "line 2", "keep one"}));
}

TEST_F(SettingsTest, TheHigherLayerGivesTheLength) {
  const Command by_epochs = command({folder_.write("a.toml", "steps = 50"), "--epochs", "3"});
  EXPECT_EQ(by_epochs.settings.steps, 0);
  EXPECT_EQ(by_epochs.settings.epochs, 3);
  EXPECT_EQ(by_epochs.given, std::set<std::string>{"epochs"});
  EXPECT_EQ(parse({folder_.write("b.toml", "epochs = 3"), "--steps", "50"}).steps, 50);
}

TEST_F(SettingsTest, DefaultsGiveWayToWhatWasAsked) {
  const Settings settings = parse({"--model", "two-tower", "--exact", "--batch", "16", "--timeout", "900"});
  EXPECT_FALSE(settings.cudnn_autotune);
  EXPECT_EQ(settings.micro_batch, 16);
  EXPECT_EQ(settings.stall_timeout, 900);
}

TEST_F(SettingsTest, ASwitchOfPyTorchsIsStoredAsAutoUntilItIsNamed) {
  const auto stored = [&](const Words& words) {
    const Settings again = parse({folder_.write("stored.toml", to_job_file(parse(words)))});
    return std::pair{again.tf32, again.tf32_is_named};
  };
  EXPECT_EQ(stored({}), std::pair(false, false));
  EXPECT_EQ(stored({"--tf32"}), std::pair(true, true));
  EXPECT_EQ(stored({"--no-tf32"}), std::pair(false, true));
  EXPECT_EQ(stored({"--exact"}), std::pair(false, true));
  EXPECT_EQ(stored({folder_.write("on.toml", "tf32 = true"), "--tf32=auto"}), std::pair(false, false));
}

TEST_F(SettingsTest, PathsInAJobFileStartFromIt) {
  folder_.write("jobs/a.toml", "data = 'sets/x'\ninit = '/w.safetensors'\neval-data = ''\n");
  const Settings settings = parse({"jobs/a.toml", "--out", "here"});
  EXPECT_EQ(settings.data, "jobs/sets/x");
  EXPECT_EQ(settings.init, "/w.safetensors");
  EXPECT_EQ(settings.eval_data, "");
  EXPECT_EQ(settings.out, "here");
}

TEST_F(SettingsTest, AJobFileMayComeFromAnyEditor) {
  for (const std::string& saved :
       {std::string{"\xef\xbb\xbf"
                    "batch = 7\r\ndata = '/café'\r\n"},
        std::string{"batch = 7\rdata = '/caf\xe9'"}, utf16(u"\ufeffbatch = 7\r\ndata = '/café'\r\n"),
        utf16(u"batch = 7\ndata = '/café'\n", /*big_endian=*/true)}) {
    const Settings settings = parse({folder_.write("job.toml", saved)});
    EXPECT_EQ(settings.batch, 7);
    EXPECT_EQ(settings.data, "/café");
  }
}

TEST_F(SettingsTest, NoDepthOfNestingExhaustsTheStack) {
  const auto refusal_of_file = [&](const std::string& contents) {
    return refusal_of([&] { return parse({folder_.write("job.toml", contents)}); });
  };
  const auto key = [](int depth) { return joined(std::vector<std::string>(depth, "a"), "."); };
  for (const std::string& deep : {key(200'000) + " = 1", "[" + key(200'000) + "]", "a = {" + key(200'000) + " = 1}"}) {
    EXPECT_TRUE(mentions(refusal_of_file(deep), {"at most", "5,000 dots"}));
  }
  EXPECT_TRUE(mentions(refusal_of_file(key(5'001) + " = 1"), {"is a section"}));
  EXPECT_TRUE(mentions(refusal_of_file("a = " + std::string(200'000, '[')), {"not valid TOML"}));
}

TEST_F(SettingsTest, AModelsOwnOptionHidesALaterCommonKey) {
  const std::array models{ModelInfo{.name = "old", .options = {{"shuffle", "", std::int64_t{1}}}}};
  const Settings settings = parse_command_line(Words{"--shuffle", "3"}, models).settings;
  EXPECT_EQ(settings.option<std::int64_t>("shuffle"), 3);
  const Words stored{folder_.write("job.toml", to_job_file(settings))};
  EXPECT_EQ(parse_command_line(stored, models).settings.model_options, settings.model_options);
}

TEST_F(SettingsTest, AnUnknownEncodingIsRefused) {
  EXPECT_EQ(parse({"--encoding=gbk"}).encoding, "gbk");
  EXPECT_TRUE(mentions(refusal_of([&] { return parse({"--encoding=klingon"}); }), {"--encoding", "'klingon'", "GBK"}));
}

TEST_F(SettingsTest, TheWrittenJobFileGivesTheSettingsBackFromAnywhere) {
  const Settings first =
      parse({"--model", "two-tower", "--data", "a \"b\"\\\né", "--steps", "9", "--lr", "0.30000000000000004",
             "--epsilon", "1e-300", "--bucket-size", "1000001", "--memory-limit", "1.5GiB", "--user-column", "2",
             "--no-correct", "--temperature", "3"});
  const Settings second = parse({folder_.write("far/away/job.toml", to_job_file(first))});
  EXPECT_EQ(to_job_file(second), to_job_file(first));
  EXPECT_EQ(second.data, folder_.path("a \"b\"\\\né"));
  EXPECT_EQ(second.out, folder_.path("far/away"));
  EXPECT_EQ(second.lr, 0.30000000000000004);
  EXPECT_EQ(second.bucket_size, 1000001U);
  EXPECT_EQ(second.model_options, first.model_options);
}

TEST_F(SettingsTest, OnlyWhatChangesTheResultDefinesARun) {
  const auto defining = [&](Words words) {
    words.insert(words.end(), {"--model", "two-tower"});
    return defining_settings(parse(words));
  };
  EXPECT_EQ(defining({"--steps=5", "--data=x", "--out=y", "--transport=tcp", "--threads=3", "--memory-limit=1GiB"}),
            defining({}));
  for (const char* change : {"--batch=512", "--exact", "--seed=1", "--optimizer=sgd", "--lr=1", "--ema=0.9",
                             "--schedule=step", "--precision=bf16", "--eval-share=0.2", "--dim=8"}) {
    EXPECT_NE(defining({change}), defining({})) << change;
  }
  EXPECT_NE(defining({"--exact", "--threads=3"}), defining({"--exact", "--threads=2"}));
  EXPECT_NE(defining({"--exact", "--micro-batch=4"}), defining({"--exact", "--micro-batch=2"}));
  EXPECT_EQ(defining({}).at("optimizer"), "\"adamw\"");
}

TEST_F(SettingsTest, HelpAndTheManualNameEveryKey) {
  folder_.write("lockstep.toml", "broken");
  const std::string help = command({"--model", "two-tower", "-h"}).printout.value();
  const std::string manual = folder_.read(SETTINGS_PAGE);
  for (const Key& key : common_keys()) {
    EXPECT_TRUE(mentions(help, {"--" + key.name}));
    EXPECT_NE(manual.find("| `" + key.name + "` |"), std::string::npos) << key.name;
  }
  EXPECT_TRUE(mentions(help, {"[2048]", "--no-correct", "two-tower: A recommender"}));
  EXPECT_TRUE(command({"--version"}).printout.value().starts_with("Lockstep "));
}

TEST(Resolve, AnExactRunsMicroBatchAndThreadsNeverFollowTheHost) {
  const auto chosen = [](const Settings& asked, const InheritedSettings& inherited) {
    const Settings settings = resolve(inherit(asked, inherited), {.cores = 24});
    return std::pair<int, int>{settings.micro_batch, settings.threads};
  };
  EXPECT_EQ(chosen({.batch = 130, .exact = true}, {}), std::pair(33, 1));
  EXPECT_EQ(chosen({.batch = 3, .exact = true}, {}), std::pair(2, 1));
  EXPECT_EQ(chosen({.exact = true}, {.micro_batch = 8, .threads = 2}), std::pair(8, 2));
  EXPECT_EQ(chosen({.micro_batch = 4, .exact = true}, {.micro_batch = 8, .threads = 2}), std::pair(4, 2));
  EXPECT_EQ(chosen({}, {.micro_batch = 8, .threads = 2}), std::pair(0, 24));
}

TEST(Resolve, WithACardTheCoresGoToTheLoader) {
  EXPECT_EQ(resolve({}, {.cores = 24, .has_card = true}).threads, 1);
  EXPECT_EQ(resolve({}, {.cores = 24, .has_card = true}).loader_threads, 23);
  EXPECT_EQ(resolve({}, {.cores = 1, .has_card = true}).loader_threads, 1);
  EXPECT_EQ(resolve({}, {.cores = 24}).loader_threads, 1);
}

TEST(Resolve, APrecisionWithoutInstructionsBecomesFp32) {
  EXPECT_EQ(resolve({.precision = Precision::kBf16}, {}).precision, Precision::kBf16);
  EXPECT_EQ(resolve({.precision = Precision::kBf16}, {.has_precision = false}).precision, Precision::kFp32);
}

}  // namespace
}  // namespace lockstep
