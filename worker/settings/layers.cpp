#include "worker/settings/layers.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"
#include "worker/settings/keys.h"
#include "worker/settings/values.h"

namespace lockstep {
namespace {

// What other trainers call our settings, where the spelling gives no clue.
constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kOtherNames{{{"learning-rate", "lr"},
                                                                                    {"beta1", "momentum"},
                                                                                    {"wd", "weight-decay"},
                                                                                    {"grad-clip", "clip-norm"},
                                                                                    {"max-grad-norm", "clip-norm"},
                                                                                    {"deterministic", "exact"},
                                                                                    {"backend", "transport"},
                                                                                    {"num-workers", "loader-threads"},
                                                                                    {"pretrained", "init"}}};

// "--batch", or "'job.toml', line 3: batch"
std::string subject(const Assignment& given) {
  return given.place.empty() ? "--" + given.key : text(given.place, ": ", given.key);
}

// "--batch 64", or "batch = 64 ('job.toml', line 3)"
std::string cited(const Assignment& given) {
  if (given.place.empty()) return text("--", given.key, given.value == "true" ? "" : " " + given.value);
  return text(given.key, " = ", given.value, " (", given.place, ")");
}

template <class Reader>
auto read_value(const Assignment& given, const Reader& read) {
  try {
    return read();
  } catch (const InputError& clause) {
    throw InputError{text(subject(given), " ", clause.what())};
  }
}

const ModelInfo& chosen_model(std::span<const Layer> layers, std::span<const ModelInfo> models) {
  const Assignment* last = nullptr;
  for (const Layer& layer : layers) {
    for (const Assignment& given : layer.assignments) {
      if (given.key == "model") last = &given;
    }
  }
  if (last == nullptr) return models.front();
  std::vector<std::string> names;
  for (const ModelInfo& model : models) {
    if (model.name == last->value) return model;
    names.push_back(model.name);
  }
  return models[read_value(*last, [&] { return read_choice(last->value, names); })];
}

// Expands ~ here, since the shell does not do so in a job file or in --data=~/x.
std::string resolved_path(const std::string& path, const std::filesystem::path& folder) {
  if (path.empty()) return path;
  const char* home = std::getenv("HOME");
  if (home != nullptr && (path == "~" || path.starts_with("~/"))) return home + path.substr(1);
  if (path == "." && !folder.empty()) return folder;
  return folder / path;
}

[[noreturn]] void refuse_for_model(const Assignment& given, const ModelInfo& chosen,
                                   std::span<const ModelInfo> models) {
  for (const ModelInfo& other : models) {
    if (std::ranges::count(other.options, given.key, &ModelOption::name) > 0) {
      throw InputError{text(subject(given), " is an option of the model ", other.name, ", and the model is ",
                            chosen.name, "; drop it, or add --model ", other.name)};
    }
  }
  refuse_unknown(given, models);
}

void settle_length(const Layer& layer, LayeredSettings& layered) {
  const auto epochs = std::ranges::find(layer.assignments, "epochs", &Assignment::key);
  const auto steps = std::ranges::find(layer.assignments, "steps", &Assignment::key);
  const auto none = layer.assignments.end();
  if (epochs != none && steps != none) {
    throw InputError{text(cited(*epochs), " and ", cited(*steps), " both give the run's length; keep one. ",
                          "To stop early and continue later, use --stop-at")};
  }
  if (epochs != none) {
    layered.settings.steps = 0;
    layered.given.erase("steps");
  }
  if (steps != none) layered.given.erase("epochs");
}

}  // namespace

void refuse_unknown(const Assignment& assignment, std::span<const ModelInfo> models) {
  const bool flag = assignment.place.empty();
  std::vector<std::string> names;
  const auto offer = [&](const std::vector<Key>& keys) {
    for (const Key& key : keys) {
      names.push_back(key.name);
      if (flag && key.placeholder.empty()) names.push_back("no-" + key.name);
    }
  };
  offer(common_keys());
  for (const ModelInfo& model : models) offer(model_keys(model));
  if (flag) names.insert(names.end(), {"help", "version"});

  const std::string bare =
      assignment.key.substr(std::min(assignment.key.find_first_not_of('-'), assignment.key.size()));
  std::string guess = nearest(bare, names);
  for (const auto& [theirs, ours] : kOtherNames) {
    if (bare == theirs) guess = ours;
  }
  throw InputError{
      text(flag ? "unknown flag " : assignment.place + ": unknown key ", in_quotes(assignment.key),
           guess.empty() ? "; --help lists the settings" : text("; did you mean ", flag ? "--" : "", guess, "?"))};
}

LayeredSettings apply_layers(std::span<const Layer> layers, std::span<const ModelInfo> models) {
  const ModelInfo& model = chosen_model(layers, models);
  LayeredSettings layered{model.defaults};
  Settings& settings = layered.settings;
  for (const ModelOption& option : model.options) settings.model_options.emplace(option.name, option.default_value);

  const std::vector<Key> keys = all_keys({&model, 1});
  for (const Layer& layer : layers) {
    for (const Assignment& given : layer.assignments) {
      const auto key = std::ranges::find(keys, given.key, &Key::name);
      if (key == keys.end()) refuse_for_model(given, model, models);
      const std::string value = key->role == Role::kPath ? resolved_path(given.value, layer.folder) : given.value;
      read_value(given, [&] { key->set(settings, value); });
      layered.given[given.key] = given;
    }
    settle_length(layer, layered);
  }
  settings.model = model.name;
  if (settings.out.empty()) settings.out = "runs/" + model.name;
  return layered;
}

void settle_combinations(LayeredSettings& layered) {
  Settings& settings = layered.settings;
  const auto is_given = [&](const char* key) { return layered.given.contains(key); };
  const auto cite = [&](const char* key) {
    return is_given(key) ? cited(layered.given.at(key)) : text(settings.model, "'s default ", key);
  };
  // Returns only if `key` is a mere default, which the caller then changes.
  const auto refuse_if_given = [&](const char* key, const char* other, std::string_view why) {
    if (is_given(key)) throw InputError{text(cite(key), " does not go with ", cite(other), ": ", why)};
  };

  for (const auto& [key, wire] : {std::pair{"wire", &settings.wire}, {"sparse-wire", &settings.sparse_wire}}) {
    if (!settings.exact || *wire != WireFormat::kBf16) continue;
    refuse_if_given(key, "exact", "its rounding depends on the number of workers; drop one of them");
    *wire = WireFormat::kFp32;
  }
  if (settings.exact && settings.cudnn_autotune) {
    refuse_if_given("cudnn-autotune", "exact", "the fastest algorithm differs from run to run; drop one of them");
    settings.cudnn_autotune = false;
  }
  if (settings.exact) settings.tf32_is_named = settings.cudnn_autotune_is_named = true;
  if (settings.exact && settings.cuda_graphs) {
    refuse_if_given("cuda-graphs", "exact", "a replayed graph is not promised to give the same bits; drop one of them");
    settings.cuda_graphs = false;
  }
  if (settings.device == DeviceChoice::kCpu && settings.transport == TransportChoice::kNccl) {
    refuse_if_given("transport", "device", "NCCL joins GPUs only; use --transport auto");
    settings.transport = TransportChoice::kAuto;
  }
  if (settings.micro_batch > settings.batch) {
    refuse_if_given("micro-batch", "batch", text("a micro-batch is a part of the batch, so at most ", settings.batch));
    settings.micro_batch = settings.batch;
  }
  if (settings.warmup > 1 && settings.warmup != static_cast<double>(static_cast<std::int64_t>(settings.warmup))) {
    throw InputError{text(cite("warmup"), " is neither a share below 1 nor a whole number of steps")};
  }
  if (!is_given("stall-timeout")) settings.stall_timeout = std::max(settings.stall_timeout, settings.timeout);
}

}  // namespace lockstep
