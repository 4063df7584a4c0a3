// What to say when something outside the job keeps its workers from cores that stand idle.
#pragma once

#include "worker/hardware/allocation.h"
#include "worker/launch/launcher.h"

namespace lockstep {

// For rank 0, which the launcher started on the cores `given`. The first of those below that has something to say.
std::optional<std::string> advice_on_cores(std::span<const Allocation> seats, const Launcher& launcher,
                                           const Environment& environment, const CoreSet& given,
                                           const Settings& settings);

// If mpirun gave rank 0 fewer cores than its share of `unpinned`, which are mpirun's own.
std::optional<std::string> advice_on_pinning(std::span<const Allocation> seats, const CoreSet& unpinned);

// If srun gave rank 0 fewer cores than the job has asked for each task.
std::optional<std::string> advice_on_slurm_step(std::span<const Allocation> seats, const Environment& environment);

// If a container's quota leaves rank 0 a single core where it could have more. A larger one is taken to be deliberate.
std::optional<std::string> advice_on_quota(std::span<const Allocation> seats);

}  // namespace lockstep
