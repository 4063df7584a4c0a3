#include "worker/settings/keys.h"

#include "base/text.h"
#include "coordinator/status/listen.h"
#include "worker/files/encoding.h"
#include "worker/files/folder.h"
#include "worker/settings/step_range.h"
#include "worker/settings/values.h"
#include "worker/settings/watch.h"

namespace lockstep {
namespace {

// How one field is read and shown.
struct Field {
  std::string placeholder;
  decltype(Key::set) set;
  decltype(Key::get) get;
};

template <class T, class Reader>
Field field(std::string placeholder, T Settings::* member, Reader read) {
  return {std::move(placeholder), [=](Settings& settings, std::string_view value) { settings.*member = read(value); },
          [=](const Settings& settings) { return OptionValue{settings.*member}; }};
}

Field words(std::string placeholder, std::string Settings::* member) {
  return field(std::move(placeholder), member, [](std::string_view value) { return std::string{value}; });
}

// Kept as it is spelled, once `check` has accepted it.
template <class Check>
Field checked_words(std::string placeholder, std::string Settings::* member, Check check) {
  return field(std::move(placeholder), member, [=](std::string_view value) {
    check(value);
    return std::string{value};
  });
}

void require_encoding(std::string_view name) {
  if (name != "auto") static_cast<void>(TextDecoder{std::string{name}});
}

Field on_or_off(bool Settings::* member) { return field("", member, read_switch); }

Field on_off_or_auto(bool Settings::* member, bool Settings::* is_named) {
  return {"",
          [=](Settings& settings, std::string_view value) {
            settings.*is_named = lower_case(std::string{value}) != "auto";
            settings.*member = settings.*is_named && read_switch(value);
          },
          [=](const Settings& settings) {
            return settings.*member || settings.*is_named ? OptionValue{settings.*member} : std::string{"auto"};
          }};
}

Field whole(std::int64_t Settings::* member, Range range) {
  return field("N", member, [=](std::string_view value) { return read_whole_number(value, range); });
}

Field number(double Settings::* member, Range range) {
  return field("X", member, [=](std::string_view value) { return read_number(value, range); });
}

Field size(std::uint64_t Settings::* member, std::uint64_t least) {
  return {"SIZE", [=](Settings& settings, std::string_view value) { settings.*member = read_size(value, least); },
          [=](const Settings& settings) { return OptionValue{spell_size(settings.*member)}; }};
}

// `names` are in the order of the enumeration.
template <class Enum>
Field choice(Enum Settings::* member, const std::vector<std::string>& names) {
  return {joined(names, "|"),
          [=](Settings& settings, std::string_view value) {
            settings.*member = static_cast<Enum>(read_choice(value, names));
          },
          [=](const Settings& settings) { return OptionValue{names.at(static_cast<std::size_t>(settings.*member))}; }};
}

// Lets a word, such as "auto", stand for zero.
Field zero_is(const std::string& word, const Field& plain) {
  return {plain.placeholder + "|" + word,
          [=](Settings& settings, std::string_view value) {
            plain.set(settings, lower_case(std::string{value}) == word ? "0" : value);
          },
          [=](const Settings& settings) {
            const OptionValue value = plain.get(settings);
            return spelled(value) == "0" ? OptionValue{word} : value;
          }};
}

Field own_option(const ModelOption& option) {
  const Range range{option.least, option.most};
  const auto stored = [&](std::string placeholder, const std::function<OptionValue(std::string_view)>& read) {
    return Field{std::move(placeholder),
                 [name = option.name, read](Settings& settings, std::string_view value) {
                   settings.model_options[name] = read(value);
                 },
                 [option](const Settings& settings) {
                   const auto found = settings.model_options.find(option.name);
                   return found == settings.model_options.end() ? option.default_value : found->second;
                 }};
  };
  if (std::holds_alternative<bool>(option.default_value)) return stored("", read_switch);
  if (std::holds_alternative<std::int64_t>(option.default_value)) {
    return stored("N", [=](std::string_view value) { return read_whole_number(value, range); });
  }
  if (std::holds_alternative<double>(option.default_value)) {
    return stored("X", [=](std::string_view value) { return read_number(value, range); });
  }
  return stored("TEXT", [](std::string_view value) { return std::string{value}; });
}

Key key(std::string name, std::string group, Role role, Field field, std::string help) {
  return {std::move(name),      std::move(group),    std::move(help), role, std::move(field.placeholder),
          std::move(field.set), std::move(field.get)};
}

}  // namespace

std::vector<Key> common_keys() {
  using enum Role;
  using S = Settings;
  constexpr Range kSteps{0, 1e12};
  constexpr Range kSomeSteps{1, 1e12};
  constexpr Range kThreads{0, 4096};
  constexpr Range kShare{.most = 1, .excludes_most = true};
  constexpr Range kAmount{0, 1e9};
  constexpr Range kPositive{.most = 1e8, .excludes_least = true};

  std::vector<Key> keys;
  std::string group;
  const auto add = [&](std::string name, Role role, Field field, std::string help) {
    keys.push_back(key(std::move(name), group, role, std::move(field), std::move(help)));
  };

  group = "Model and data";
  add("model", kDefining, words("NAME", &S::model), "The model to train");
  add("data", kPath, words("PATH", &S::data), "Training data: a file or a folder");
  add("eval-data", kPath, words("PATH", &S::eval_data), "Evaluation data, if it is not found beside the training data");
  add("eval-share", kDefining, number(&S::eval_share, kShare), "Share split off when there is no evaluation data");
  add("max-bad-share", kFree, number(&S::max_bad_share, {0, 1}), "Largest share of samples that may be skipped as bad");
  add("encoding", kFree, checked_words("NAME|auto", &S::encoding, require_encoding), "The encoding of text data");
  add("cache", kPath, words("FOLDER", &S::cache), "Where indexes of data are kept; the default is ~/.cache/lockstep");
  add("out", kPath, words("FOLDER", &S::out), "The run's folder; the same command continues the run in it");
  add("fresh", kFree, on_or_off(&S::fresh), "Start anew, and keep any run that is in that folder under earlier/");
  add("init", kPath, words("FILE", &S::init), "Start from the weights in this safetensors file");

  group = "Length";
  add("epochs", kFree, whole(&S::epochs, {1, 1e6}), "Passes over the data");
  add("steps", kFree, whole(&S::steps, kSomeSteps), "Steps, in place of epochs");
  add("stop-at", kFree, zero_is("never", whole(&S::stop_at, kSteps)), "Save and stop at this step, to continue later");

  group = "Batch";
  add("batch", kDefining, whole(&S::batch, {1, 1e9}), "Samples in a step, over all workers");
  add("micro-batch", kDefiningExact, zero_is("auto", whole(&S::micro_batch, kAmount)),
      "Samples in one pass of a worker");
  add("shuffle", kDefining, on_or_off(&S::shuffle), "A new order of the samples in each epoch");
  add("shuffle-window", kDefining, zero_is("auto", whole(&S::shuffle_window, kSteps)),
      "Samples that are shuffled together, of data in blocks");
  add("partitions", kDefining, zero_is("auto", whole(&S::partitions, {0, 4096})),
      "Parts in which data in blocks, or a stream, is read");
  add("drop-last", kDefining, on_or_off(&S::drop_last), "Leave out an epoch's last batch if it is short");
  add("exact", kDefining, on_or_off(&S::exact), "The same bits on any number of workers");
  add("seed", kDefining, whole(&S::seed, {0, 0x1p63}), "Seeds the weights, the order of samples and augmentation");
  add("threads", kDefiningExact, zero_is("auto", whole(&S::threads, kThreads)), "Compute threads of a worker");
  add("loader-threads", kFree, zero_is("auto", whole(&S::loader_threads, kThreads)), "Input threads of a worker");

  group = "Optimizer";
  add("optimizer", kDefining, choice(&S::optimizer, {kOptimizerNames.begin(), kOptimizerNames.end()}),
      "The update rule");
  add("lr", kDefining, number(&S::lr, kAmount), "Peak learning rate");
  add("momentum", kDefining, number(&S::momentum, kShare), "SGD's momentum, or AdamW's beta 1");
  add("beta2", kDefining, number(&S::beta2, kShare), "AdamW's beta 2");
  add("epsilon", kDefining, number(&S::epsilon, kPositive), "Added to the divisor of AdamW and Adagrad");
  add("weight-decay", kDefining, number(&S::weight_decay, kAmount), "Decoupled for AdamW, L2 for the others");
  add("ema", kDefining, number(&S::ema, kShare), "Decay of the weights' moving average; 0 keeps none");
  add("clip-norm", kDefining, number(&S::clip_norm, kAmount), "Largest norm of the gradient; 0 never clips");
  add("schedule", kDefining, choice(&S::schedule, {"constant", "step", "cosine", "linear", "wsd"}),
      "Learning rate after warm-up");
  add("warmup", kDefining, number(&S::warmup, kSteps), "Below 1, a share of the run; otherwise steps");
  add("decay-every", kDefining, zero_is("auto", whole(&S::decay_every, kSteps)),
      "Steps between the step schedule's drops; auto is a third of the run");
  add("decay-factor", kDefining, number(&S::decay_factor, {.most = 1, .excludes_least = true}),
      "What each drop multiplies the rate by");

  add("decay-share", kDefining, number(&S::decay_share, {.most = 1, .excludes_least = true}),
      "The share of the run, at its end, in which the wsd schedule falls");

  group = "Device";
  add("precision", kDefining, choice(&S::precision, {"fp32", "bf16", "fp16"}), "Precision of forward and backward");
  add("device", kFree, choice(&S::device, {"auto", "cpu", "cuda"}), "Where to compute");
  add("tf32", kDefiningExact, on_off_or_auto(&S::tf32, &S::tf32_is_named),
      "Let a GPU use TF32 for fp32; auto leaves it as PyTorch has it");
  add("cudnn-autotune", kFree, on_off_or_auto(&S::cudnn_autotune, &S::cudnn_autotune_is_named),
      "Let cuDNN time its algorithms and take the fastest; auto leaves it as PyTorch has it");
  add("cuda-graphs", kFree, on_or_off(&S::cuda_graphs), "Replay passes of a fixed shape as CUDA graphs");
  add("memory-limit", kFree, zero_is("none", size(&S::memory_limit, 1024)), "Most memory for a worker's tensors");
  add("shard", kFree, choice(&S::shard, {kShardingNames.begin(), kShardingNames.end()}),
      "What is split among the workers, rather than held by each");
  add("copies", kFree, whole(&S::copies, {1, 2}), "How many workers hold each shard");

  group = "Communication";
  add("transport", kFree, choice(&S::transport, {"auto", "nccl", "shm", "tcp", "mpi"}), "How gradients travel");
  add("wire", kDefiningExact, choice(&S::wire, {"fp32", "bf16", "int16", "int8"}),
      "Format of dense gradients in transit");
  add("sparse-wire", kFree, choice(&S::sparse_wire, {"fp32", "bf16"}), "Format of tables' gradient rows in transit");
  add("bucket-size", kFree, zero_is("auto", size(&S::bucket_size, 64)), "Bytes of gradient that are reduced together");
  add("sparse-scheme", kFree, choice(&S::sparse_scheme, {"auto", "all-gather", "hashed-owners", "dense"}),
      "How the rows of embedding tables travel");
  add("balance", kFree, on_or_off(&S::balance), "Share work by each worker's measured speed");

  group = "Evaluation and checkpoints";
  add("eval-every", kFree, zero_is("auto", whole(&S::eval_every, kSteps)),
      "Steps between evaluations; auto is an epoch");
  add("patience", kFree, zero_is("never", whole(&S::patience, kSteps)),
      "Stop after this many evaluations without a new best");
  add("watch", kFree, checked_words("min:NAME|max:NAME", &S::watch, read_watched_metric),
      "The metric that decides which evaluation is best");
  add("checkpoint-every", kFree, zero_is("auto", whole(&S::checkpoint_every, kSteps)),
      "Steps between checkpoints; auto goes by time");
  add("checkpoint-seconds", kFree, number(&S::checkpoint_seconds, kPositive), "Seconds between checkpoints by time");
  add("keep-checkpoints", kFree, whole(&S::keep_checkpoints, kSomeSteps), "How many to keep, beside the best");
  add("check-replicas-every", kFree, zero_is("never", whole(&S::check_replicas_every, kSteps)),
      "Steps between checks that all workers hold the same weights");

  group = "Job";
  add("coordinator", kFree, words("HOST:PORT", &S::coordinator), "Join through a coordinator that runs on its own");
  add("timeout", kFree, number(&S::timeout, kPositive), "Seconds without a heartbeat before a worker counts as lost");
  add("stall-timeout", kFree, number(&S::stall_timeout, kPositive),
      "Seconds to wait for a live worker that makes no progress");
  add("min-workers", kFree, zero_is("all", whole(&S::min_workers, {0, 65536})),
      "Go on without lost workers while this many are left, and let new ones join");
  add("leave-on-sigterm", kFree, on_or_off(&S::leave_on_sigterm),
      "SIGTERM takes this worker alone out of the job, if --min-workers are left");
  add("tensorboard", kFree, on_or_off(&S::tensorboard), "Write TensorBoard's event files in the run's folder");
  add("startup-test", kFree, on_or_off(&S::startup_test),
      "Test the paths between workers first, and avoid broken ones");
  add("token-file", kPath, words("FILE", &S::token_file), "The job's secret, in place of LOCKSTEP_TOKEN");
  add("tls-ca", kPath, words("FILE", &S::tls_ca), "Use TLS to the coordinator, whose certificate this one has signed");
  add("tls-cert", kPath, words("FILE", &S::tls_cert), "This worker's certificate for TLS");
  add("tls-key", kPath, words("FILE", &S::tls_key), "Its private key");
  add("verbose", kFree, on_or_off(&S::verbose), "Log details");
  add("status-listen", kFree, checked_words("HOST:PORT|off", &S::status_listen, status::parse_listen),
      "Where to serve the status page; port 0 is any free one");
  add("trace", kFree, checked_words("FIRST:LAST", &S::trace, read_step_range),
      "Write every rank's phases in these steps to trace.json");
  return keys;
}

std::vector<Key> model_keys(const ModelInfo& model) {
  std::vector<Key> keys;
  keys.reserve(model.options.size());
  for (const ModelOption& option : model.options) {
    // Like `eval-data`, it names files. What they hold defines the run, through the data's fingerprint.
    const bool is_path = option.name.ends_with("-data") && std::holds_alternative<std::string>(option.default_value);
    Field own = own_option(option);
    if (is_path) own.placeholder = "PATH";
    keys.push_back(key(option.name, "Options of " + model.name, is_path ? Role::kPath : Role::kDefining, std::move(own),
                       option.help));
  }
  return keys;
}

std::vector<Key> all_keys(std::span<const ModelInfo> models) {
  std::vector<Key> keys = common_keys();
  for (const ModelInfo& model : models) {
    for (Key& key : model_keys(model)) {
      std::erase_if(keys, [&](const Key& earlier) { return earlier.name == key.name; });
      keys.push_back(std::move(key));
    }
  }
  return keys;
}

std::string spelled(const OptionValue& value) {
  if (const auto* on = std::get_if<bool>(&value)) return *on ? "true" : "false";
  if (const auto* count = std::get_if<std::int64_t>(&value)) return std::to_string(*count);
  if (const auto* amount = std::get_if<double>(&value)) return spell_number(*amount);
  return std::get<std::string>(value);
}

}  // namespace lockstep
