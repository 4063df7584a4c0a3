#include "worker/hardware/core_advice.h"

#include <unistd.h>

#include <charconv>

#include "base/text.h"
#include "worker/launch/process.h"

namespace lockstep {
namespace {

template <class Lift>
int share_if_lifted(std::span<const Allocation> seats, Lift lift) {
  std::vector<Allocation> lifted{seats.begin(), seats.end()};
  for (Allocation& seat : lifted) lift(seat.allowance);
  return share_of_cores(lifted, 0);
}

std::optional<std::string> advice_on_launcher(std::span<const Allocation> seats, const Launcher& launcher,
                                              const Environment& environment, const CoreSet& given) {
  if (launcher.name == kSrun) return advice_on_slurm_step(seats, environment);
  if (launcher.meeting != Meeting::kOverMpi) return std::nullopt;
  const CoreSet unpinned = allowed_cores(mpirun_ancestor().value_or(::getppid()));
  return unpinned == given ? std::nullopt : advice_on_pinning(seats, unpinned);
}

}  // namespace

std::optional<std::string> advice_on_cores(std::span<const Allocation> seats, const Launcher& launcher,
                                           const Environment& environment, const CoreSet& given,
                                           const Settings& settings) {
  if (auto advice = advice_on_launcher(seats, launcher, environment, given)) return advice;
  return settings.threads == 0 ? advice_on_quota(seats) : std::nullopt;
}

std::optional<std::string> advice_on_pinning(std::span<const Allocation> seats, const CoreSet& unpinned) {
  const int now = share_of_cores(seats, 0);
  const int possible = share_if_lifted(seats, [&](CoreAllowance& allowance) { allowance.cores = unpinned; });
  if (possible <= now) return std::nullopt;
  return text("mpirun pinned the workers, so each has ", counted(now, "core"), " where it could have ", possible,
              ". Give mpirun --bind-to none to lift that.");
}

std::optional<std::string> advice_on_slurm_step(std::span<const Allocation> seats, const Environment& environment) {
  const std::string spelled = variable_in(environment, "SLURM_CPUS_PER_TASK");
  int asked = 0;
  std::from_chars(spelled.data(), spelled.data() + spelled.size(), asked);
  // Several cores may be the card's neighbours among more. One is what srun gives when it has not heard of the rest.
  if (asked <= 1 || seats[0].allowance.cores.size() > 1) return std::nullopt;
  return text("srun pinned each worker to 1 core where the job has ", asked, " for it. Give srun --cpus-per-task ",
              asked, " to lift that.");
}

std::optional<std::string> advice_on_quota(std::span<const Allocation> seats) {
  const int possible = share_if_lifted(seats, [](CoreAllowance& allowance) { allowance.quota = {}; });
  if (possible == 1 || share_of_cores(seats, 0) > 1) return std::nullopt;
  return text("a CPU quota of ", seats[0].allowance.quota.cores, " leaves each worker 1 core where it could have ",
              possible, ". Raise docker's --cpus, or the pod's resources.limits.cpu, to lift that.");
}

}  // namespace lockstep
