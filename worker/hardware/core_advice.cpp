#include "worker/hardware/core_advice.h"

#include <unistd.h>

#include <charconv>

#include "base/text.h"
#include "worker/launch/process.h"

namespace lockstep {
namespace {

template <class Lift>
int share_if_lifted(std::span<const Allocation> allocations, Lift lift) {
  std::vector<Allocation> lifted{allocations.begin(), allocations.end()};
  for (Allocation& allocation : lifted) lift(allocation.allowance);
  return share_of_cores(lifted, 0);
}

std::optional<std::string> advice_on_launcher(std::span<const Allocation> allocations, const Launcher& launcher,
                                              const Environment& environment, const CoreSet& given) {
  if (launcher.name == kSrun) return advice_on_slurm_step(allocations, environment);
  if (launcher.rendezvous != RendezvousKind::kMpi) return std::nullopt;
  const CoreSet unpinned = allowed_cores(mpirun_ancestor().value_or(::getppid()));
  return unpinned == given ? std::nullopt : advice_on_pinning(allocations, unpinned);
}

}  // namespace

std::optional<std::string> advice_on_cores(std::span<const Allocation> allocations, const Launcher& launcher,
                                           const Environment& environment, const CoreSet& given,
                                           const Settings& settings) {
  if (auto advice = advice_on_launcher(allocations, launcher, environment, given)) return advice;
  return settings.threads == 0 ? advice_on_quota(allocations) : std::nullopt;
}

std::optional<std::string> advice_on_pinning(std::span<const Allocation> allocations, const CoreSet& unpinned) {
  const int now = share_of_cores(allocations, 0);
  const int possible = share_if_lifted(allocations, [&](CoreAllowance& allowance) { allowance.cores = unpinned; });
  if (possible <= now) return std::nullopt;
  return text("mpirun pinned the workers, so each has ", counted(now, "core"), " where it could have ", possible,
              ". Give mpirun --bind-to none to lift that.");
}

std::optional<std::string> advice_on_slurm_step(std::span<const Allocation> allocations,
                                                const Environment& environment) {
  const std::string spelled = variable_in(environment, "SLURM_CPUS_PER_TASK");
  int asked = 0;
  std::from_chars(spelled.data(), spelled.data() + spelled.size(), asked);
  // Having fewer cores than asked for may only mean that the rank keeps near its GPU. Exactly one is what srun gives
  // when it has not inherited --cpus-per-task.
  if (asked <= 1 || allocations[0].allowance.cores.size() > 1) return std::nullopt;
  return text("srun pinned each worker to 1 core where the job has ", asked, " for it. Give srun --cpus-per-task ",
              asked, " to lift that.");
}

std::optional<std::string> advice_on_quota(std::span<const Allocation> allocations) {
  const int possible = share_if_lifted(allocations, [](CoreAllowance& allowance) { allowance.quota = {}; });
  if (possible == 1 || share_of_cores(allocations, 0) > 1) return std::nullopt;
  return text("a CPU quota of ", allocations[0].allowance.quota.cores,
              " leaves each worker 1 core where it could have ", possible,
              ". Raise docker's --cpus, or the pod's resources.limits.cpu, to lift that.");
}

}  // namespace lockstep
