#include "worker/launch/tf_config.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

using Json = nlohmann::json;

[[noreturn]] void refuse(const std::string& fault) {
  throw InputError{text(kTfConfigVariable, ' ', fault, ". Mend it, or unset it.")};
}

Json member(const Json& object, const std::string& name) { return object.contains(name) ? object[name] : Json{}; }

std::string spelled(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

Json tasks_of(const Json& cluster, const std::string& type) {
  Json tasks = member(cluster, type);
  if (!tasks.is_null() && !tasks.is_array()) refuse(text("has no list of addresses under cluster.", type));
  return tasks;
}

int read_index(const Json& task, std::size_t tasks) {
  const std::string digits = task.contains("index") ? spelled(task["index"]) : "0";
  std::size_t index = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), index);
  if (error != std::errc{} || end != digits.data() + digits.size() || index >= tasks) {
    refuse(text("has ", in_quotes(digits), " as task.index, but its cluster lists ",
                counted(static_cast<std::int64_t>(tasks), "task"), " of that type"));
  }
  return static_cast<int>(index);
}

Address read_address(const Json& entry) {
  try {
    if (Address address = Address::parse(spelled(entry)); address.port != 0) return address;
  } catch (const InputError&) {  // NOLINT(bugprone-empty-catch): its message would not name the variable.
  }
  refuse(text("begins its cluster with ", in_quotes(spelled(entry)), " where HOST:PORT belongs"));
}

}  // namespace

std::optional<TfCluster> read_tf_config(std::string_view json) {
  if (json.empty()) return std::nullopt;
  const Json config = Json::parse(json, nullptr, /*allow_exceptions=*/false);
  if (!config.is_object()) refuse(text("is not a JSON object: ", in_quotes(json)));
  const Json cluster = member(config, "cluster");
  const Json task = member(config, "task");
  const std::string own_type = spelled(member(task, "type"));
  if (own_type == "ps" || own_type == "evaluator") {
    throw InputError{text(kTfConfigVariable, " makes this task a '", own_type,
                          "', and Lockstep has none: its workers hold the whole model and evaluate it. Remove such "
                          "tasks from the job.")};
  }

  std::vector<Json> trainers;
  std::optional<int> rank;
  for (const std::string type : {"chief", "master", "worker"}) {
    const Json tasks = tasks_of(cluster, type);
    if (type == own_type && !cluster.empty()) rank = static_cast<int>(trainers.size()) + read_index(task, tasks.size());
    for (const Json& address : tasks) trainers.push_back(address);
  }
  if (trainers.size() <= 1) return std::nullopt;
  if (!rank) refuse(text("has ", in_quotes(own_type), " as task.type where 'chief' or 'worker' belongs"));
  return TfCluster{*rank, static_cast<int>(trainers.size()), read_address(trainers.front())};
}

}  // namespace lockstep
