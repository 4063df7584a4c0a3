// Warnings for when something outside the job keeps its workers from idle cores.
#pragma once

#include "worker/hardware/allocation.h"
#include "worker/launch/launcher.h"

namespace lockstep {

// The first of the warnings below that applies. Call it on rank 0, with the cores that the launcher has `given` it.
std::optional<std::string> advice_on_cores(std::span<const Allocation> allocations, const Launcher& launcher,
                                           const Environment& environment, const CoreSet& given,
                                           const Settings& settings);

// Warns if mpirun gave rank 0 fewer cores than its share of `unpinned`, which are mpirun's own.
std::optional<std::string> advice_on_pinning(std::span<const Allocation> allocations, const CoreSet& unpinned);

// Warns if srun gave rank 0 one core although the job asked for more for each task.
std::optional<std::string> advice_on_slurm_step(std::span<const Allocation> allocations,
                                                const Environment& environment);

// Warns if a container's quota leaves rank 0 one core where it could have more. A larger quota counts as deliberate.
std::optional<std::string> advice_on_quota(std::span<const Allocation> allocations);

}  // namespace lockstep
