// The whole of a worker program, given the models that it offers.
#pragma once

#include <functional>
#include <memory>
#include <span>

#include "base/log.h"
#include "worker/settings/settings.h"
#include "worker/task/task.h"

namespace lockstep {

struct ModelEntry {
  ModelInfo info;
  // Runs on every rank, with LibTorch's generator seeded. What it logs is shown once, from rank 0.
  std::function<std::unique_ptr<Task>(const Settings&, c10::Device, Log&)> make_task;
};

// Reads the flags and the job file, joins the job, trains, and returns the exit status. The first model is the default.
int run_worker(int argc, const char* const* argv, std::span<const ModelEntry> models);

}  // namespace lockstep
