#pragma once

#include "worker/agreement/agreement.h"
#include "worker/compute/compute.h"
#include "worker/report/folder_lock.h"

namespace lockstep {

inline Problem problem_of(const std::exception& error) {
  if (is_out_of_memory(error)) {
    return {kExitBadInput, message_of(error) + ". Raise --memory-limit if it is set, or use a smaller model."};
  }
  if (dynamic_cast<const FolderBusy*>(&error) != nullptr) return {kExitStopped, error.what()};
  return {dynamic_cast<const InputError*>(&error) != nullptr ? kExitBadInput : kExitFailed, message_of(error)};
}

// Collective. Each rank does `work`, which makes no collective call; if it throws on any, all get an AgreedFailure.
template <class Work>
void together(HostValues& host, const Work& work) {
  std::optional<Problem> problem;
  try {
    work();
  } catch (const WorkerError&) {
    throw;
  } catch (const std::exception& error) {
    problem = problem_of(error);
  }
  agree_on(host, problem);
}

}  // namespace lockstep
