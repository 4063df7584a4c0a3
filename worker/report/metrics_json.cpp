#include "worker/report/metrics_json.h"

#include "coordinator/status/json_fields.h"

namespace lockstep {
namespace {

using Json = nlohmann::ordered_json;

std::string dumped(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace) + "\n";
}

Json object_of(const Evaluation& evaluation) {
  Json json{{"samples", evaluation.samples}};
  for (const auto& [name, value] : evaluation.metrics) json[name] = value;
  return json;
}

Json object_of(const RankRecord& rank) {
  Json json{{"rank", rank.rank},
            {"host", rank.host},
            {"samples", rank.samples},
            {"bytes_sent", rank.bytes_sent},
            {"peak_memory_bytes", rank.peak_memory_bytes},
            {"seconds", rank.seconds},
            {"wall_seconds", rank.wall_seconds}};
  if (rank.gpu) json["gpu"] = status::written(*rank.gpu);
  if (rank.held) json["held"] = status::written(*rank.held);
  return json;
}

}  // namespace

const char* name_of(RunStatus status) {
  if (status == RunStatus::kFinished) return "finished";
  return status == RunStatus::kStopped ? "stopped" : "failed";
}

std::string to_json(const StepRecord& step) {
  Json json{{"step", step.step},       {"epoch", step.epoch},     {"loss", step.loss},      {"lr", step.lr},
            {"samples", step.samples}, {"workers", step.workers}, {"step_ms", step.step_ms}};
  json["grad_norm"] = step.grad_norm;
  if (!step.scalars.empty()) json["scalars"] = step.scalars;
  if (step.skipped) json["skipped"] = true;
  return dumped(json);
}

std::string to_json(std::int64_t step, const Evaluation& evaluation) {
  return dumped({{"step", step}, {"eval", object_of(evaluation)}});
}

std::string to_json(const Summary& summary) {
  Json json{{"status", name_of(summary.status)}};
  if (!summary.reason.empty()) json["reason"] = summary.reason;
  json["steps"] = summary.steps;
  json["workers"] = summary.workers;
  json["device"] = summary.device;
  json["transport"] = summary.transport;
  json["step_ms"] = summary.step_ms;
  json["samples_per_second"] = summary.samples_per_second;
  json["train_samples"] = summary.train_samples;
  json["skipped_samples"] = summary.skipped_samples;
  json["skipped_steps"] = summary.skipped_steps;
  json["eval"] = summary.eval ? object_of(*summary.eval) : Json{};
  json["ranks"] = Json::array();
  for (const RankRecord& rank : summary.ranks) json["ranks"].push_back(object_of(rank));
  json["verdict"] = status::written(summary.verdict);
  json["tables"] = status::written(summary.tables);
  return dumped(json, 2);
}

std::optional<MetricsLine> parse_metrics_line(std::string_view line) {
  const Json json = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  const auto step = json.find("step");
  if (step == json.end() || !step->is_number_integer()) return std::nullopt;
  return MetricsLine{step->get<std::int64_t>(), json.contains("eval")};
}

}  // namespace lockstep
