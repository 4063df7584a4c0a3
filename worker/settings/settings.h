// Everything that a user can set. Each field is a flag and a job file's key, described in docs/reference/settings.md.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "collectives/sparse/scheme.h"
#include "kernels/update.h"

namespace lockstep {

enum class ScheduleShape : std::uint8_t { kConstant, kStep, kCosine, kLinear, kWarmupStableDecay };
enum class Precision : std::uint8_t { kFp32, kBf16, kFp16 };
enum class DeviceChoice : std::uint8_t { kAuto, kCpu, kCuda };
enum class TransportChoice : std::uint8_t { kAuto, kNccl, kShm, kTcp, kMpi };
enum class WireFormat : std::uint8_t { kFp32, kBf16, kInt16, kInt8 };
constexpr bool is_integer(WireFormat wire) { return wire == WireFormat::kInt16 || wire == WireFormat::kInt8; }
enum class Sharding : std::uint8_t { kNone, kOptimizer, kTables, kAll };

constexpr bool shards_optimizer(Sharding what) { return what == Sharding::kOptimizer || what == Sharding::kAll; }
constexpr bool shards_tables(Sharding what) { return what == Sharding::kTables || what == Sharding::kAll; }

inline constexpr std::array kOptimizerNames{"sgd", "adamw", "adagrad", "rowwise-adagrad"};
inline constexpr std::array kShardingNames{"none", "optimizer", "tables", "all"};

using OptionValue = std::variant<bool, std::int64_t, double, std::string>;

struct Settings {
  std::string model;
  std::map<std::string, OptionValue> model_options;  // Every option that the model declares, by its flag's name.
  std::string data;
  std::string eval_data;
  double eval_share = 0.1;  // Split off the data when there is no evaluation set.
  std::string out;          // runs/<model> by default.
  std::string init;
  double max_bad_share = 0.05;
  std::string cache;  // Empty is the user's cache folder.

  std::int64_t epochs = 1;
  std::int64_t steps = 0;  // If not zero, the run's length in place of `epochs`.
  std::int64_t stop_at = 0;

  std::int64_t batch = 128;
  std::int64_t micro_batch = 0;  // Zero is "auto".
  bool exact = false;
  std::int64_t seed = 0;
  std::int64_t threads = 0;  // Zero is "auto", here and for the loader.
  std::int64_t loader_threads = 0;

  Optimizer optimizer = Optimizer::kAdamW;
  double lr = 0.001;
  double momentum = 0.9;  // SGD's, or AdamW's beta 1.
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  double ema = 0;
  double clip_norm = 0;
  ScheduleShape schedule = ScheduleShape::kCosine;
  double warmup = 0;             // Below 1, a share of the run; otherwise steps.
  std::int64_t decay_every = 0;  // Steps between the step schedule's drops. Zero is a third of the run.
  double decay_factor = 0.1;

  Precision precision = Precision::kFp32;
  DeviceChoice device = DeviceChoice::kAuto;
  bool tf32 = false;
  bool cudnn_autotune = false;
  bool cuda_graphs = false;
  std::uint64_t memory_limit = 0;

  TransportChoice transport = TransportChoice::kAuto;
  WireFormat wire = WireFormat::kFp32;
  std::uint64_t bucket_size = 0;  // Zero is "auto".
  SparseScheme sparse_scheme = SparseScheme::kAuto;
  bool balance = true;  // Share work by each worker's measured speed.

  std::int64_t eval_every = 0;        // Steps. Zero is after each epoch.
  std::int64_t patience = 0;          // Stop after this many evaluations without a new best loss. Zero is never.
  std::int64_t checkpoint_every = 0;  // Steps. Zero is by time.
  double checkpoint_seconds = 300;
  std::int64_t keep_checkpoints = 3;
  std::int64_t check_replicas_every = 1000;  // Steps. Zero is never.

  std::string coordinator;
  double timeout = 30;
  double stall_timeout = 600;
  std::int64_t min_workers = 0;  // Zero is all: any loss ends the job.
  bool leave_on_sigterm = false;
  bool startup_test = true;
  std::string token_file;
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;

  std::string status_listen = "127.0.0.1:0";
  bool tensorboard = true;
  std::string trace;
  bool verbose = false;

  // A switch that is off and not named is "auto": it stays as PyTorch or the script has it.
  bool tf32_is_named = false;
  bool cudnn_autotune_is_named = false;

  bool fresh = false;  // Sets aside any run in `out`, rather than continue it.

  std::string encoding = "auto";
  bool shuffle = true;
  bool drop_last = false;
  double decay_share = 0.2;  // The part of the run over which the warm-up-stable-decay schedule falls.
  std::string watch = "loss";

  Sharding shard = Sharding::kNone;
  std::int64_t copies = 2;  // Of each shard.

  std::int64_t partitions = 0;  // Zero is "auto", here and for the window.
  std::int64_t shuffle_window = 0;

  WireFormat sparse_wire = WireFormat::kFp32;

  template <class T>
  [[nodiscard]] const T& option(const std::string& name) const {
    return std::get<T>(model_options.at(name));
  }
};

// A setting of one model's own. The default's type is the option's; a number must lie in [least, most].
struct ModelOption {
  std::string name;
  std::string help;
  OptionValue default_value;
  double least = 0;
  double most = 1e18;
  bool defines_the_run = true;  // False if it may change when a run is continued.
};

// What the settings need to know of a model.
struct ModelInfo {
  std::string name;
  std::string summary;
  Settings defaults;
  std::vector<ModelOption> options;
};

}  // namespace lockstep
