// A run's metrics, as plain values. A new one is a field here, which metrics_json.cpp writes to metrics.jsonl or
// summary.json, tensorboard.cpp to TensorBoard, and worker/status/monitor.cpp to the status page.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/status/findings.h"

namespace lockstep {

struct StepRecord {
  std::int64_t step = 0;   // From 1.
  std::int64_t epoch = 0;  // From 1.
  double loss = 0;         // Not finite in a skipped step, and then written as null.
  double lr = 0;
  std::int64_t samples = 0;
  int workers = 0;
  double step_ms = 0;
  bool skipped = false;
  double grad_norm = 0;                   // Of the mean loss, before clipping. Not finite in a skipped step.
  std::map<std::string, double> scalars;  // The parts of a script's loss, and what its callbacks log.
};

struct Evaluation {
  std::int64_t samples = 0;
  std::map<std::string, double> metrics;  // "loss" and the task's own.
};

struct RankRecord {
  int rank = 0;
  std::string host;
  std::int64_t samples = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t peak_memory_bytes = 0;    // Of what --memory-limit counts.
  std::map<std::string, double> seconds;  // By phase.
  double wall_seconds = 0;
  std::optional<status::CardUse> gpu;
  std::optional<status::ShardUse> held;
};

enum class RunStatus : std::uint8_t { kFinished, kStopped, kFailed };

struct Summary {
  RunStatus status = RunStatus::kFailed;
  std::string reason;  // Why it ended early, if it did.
  std::int64_t steps = 0;
  int workers = 0;
  std::string device;
  std::string transport;
  double step_ms = 0;  // Median.
  double samples_per_second = 0;
  std::int64_t train_samples = 0;
  std::int64_t skipped_samples = 0;
  std::int64_t skipped_steps = 0;
  std::optional<Evaluation> eval;
  std::vector<RankRecord> ranks;
  std::optional<status::Verdict> verdict;
  std::vector<status::TableUse> tables;
};

}  // namespace lockstep
