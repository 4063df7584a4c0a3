#include "worker/launch/launcher.h"

#include <array>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "coordinator/server.h"
#include "coordinator/token.h"
#include "worker/launch/tf_config.h"

namespace lockstep {
namespace {

// A launcher is recognised when its `sign` and its `size` variables are both set.
struct Convention {
  std::string_view name;
  Meeting meeting;
  std::string_view sign;
  std::string_view rank;
  std::string_view size;
  std::string_view local_rank;
};

constexpr Meeting kByAddress = Meeting::kAtStoreOrNamedCoordinator;

constexpr Convention kLockstepRun{
    "lockstep run", Meeting::kAtLaunchersCoordinator, kRankVariable, kRankVariable, kSizeVariable, kRankVariable};
constexpr Convention kOpenMpi{"mpirun",
                              Meeting::kOverMpi,
                              "OMPI_COMM_WORLD_SIZE",
                              "OMPI_COMM_WORLD_RANK",
                              "OMPI_COMM_WORLD_SIZE",
                              "OMPI_COMM_WORLD_LOCAL_RANK"};
constexpr Convention kTorchrun{"torchrun", kByAddress, "RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK"};
constexpr Convention kHydra{"mpirun", Meeting::kOverMpi, "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"};
constexpr Convention kAnyPmi{"an unknown MPI's mpirun", kByAddress, "PMI_RANK", "PMI_RANK", "PMI_SIZE", ""};

int read_number(const Environment& environment, std::string_view launcher, std::string_view variable, int least,
                int most) {
  const auto entry = environment.find(variable);
  const std::string_view spelled = entry == environment.end() ? std::string_view{} : entry->second;
  int number = 0;
  const auto [end, error] = std::from_chars(spelled.begin(), spelled.end(), number);
  if (error != std::errc{} || end != spelled.end() || number < least || number > most) {
    throw InputError{text("this process seems to be started by ", launcher, ", but ", variable, " is ",
                          entry == environment.end() ? "not set" : in_quotes(spelled), " where a number from ", least,
                          " to ", most, " belongs. Mend it, or unset that launcher's variables.")};
  }
  return number;
}

std::optional<Launcher> follow(const Convention& convention, const Environment& environment) {
  if (!environment.contains(convention.sign) || !environment.contains(convention.size)) return std::nullopt;
  Launcher launcher{convention.name, convention.meeting};
  launcher.size = read_number(environment, launcher.name, convention.size, 1, kMostWorkers);
  launcher.rank = read_number(environment, launcher.name, convention.rank, 0, launcher.size - 1);
  if (environment.contains(convention.local_rank)) {
    launcher.local_rank = read_number(environment, launcher.name, convention.local_rank, 0, launcher.size - 1);
  }
  return launcher;
}

template <const Convention& kConvention>
std::optional<Launcher> by_convention(const Environment& environment) {
  return follow(kConvention, environment);
}

// Others set RANK too, and may start mpirun. torchrun itself is only ever started by it.
std::optional<Launcher> from_real_torchrun(const Environment& environment) {
  return environment.contains("TORCHELASTIC_RUN_ID") ? follow(kTorchrun, environment) : std::nullopt;
}

std::optional<Launcher> from_tf_config(const Environment& environment) {
  const auto cluster = read_tf_config(variable_in(environment, kTfConfigVariable));
  if (!cluster) return std::nullopt;
  return Launcher{kTfConfig, kByAddress, cluster->rank, cluster->size};
}

std::optional<Launcher> from_slurm(const Environment& environment) {
  // A batch script and salloc's shell have a rank too, but no step id, or one of those that Slurm reserves.
  constexpr std::uint64_t kFirstReservedStep = 0xFFFF'FFF0;
  const std::string step = variable_in(environment, "SLURM_STEP_ID");
  std::uint64_t id = 0;
  if (std::from_chars(step.data(), step.data() + step.size(), id).ec != std::errc{} || id >= kFirstReservedStep) {
    return std::nullopt;
  }
  // Without Slurm's PMIx server, MPI_Init would abort. A step inherits the variables of one that it was started from.
  const bool has_pmix = variable_in(environment, "PMIX_NAMESPACE") ==
                        text("slurm.pmix.", variable_in(environment, "SLURM_JOB_ID"), '.', step);
  return follow(
      {kSrun, has_pmix ? Meeting::kOverMpi : kByAddress, "SLURM_STEP_ID", "SLURM_PROCID",
       environment.contains("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS", "SLURM_LOCALID"},
      environment);
}

// Without a size, the indexes may as well be separate runs of a sweep. A pod may hold several workers.
std::optional<Launcher> from_indexed_job(const Environment& environment) {
  if (!environment.contains("JOB_COMPLETION_INDEX") || !environment.contains("WORLD_SIZE")) return std::nullopt;
  const auto number = [&](std::string_view variable, int least, int most) {
    return read_number(environment, kIndexedJob, variable, least, most);
  };
  const int size = number("WORLD_SIZE", 1, kMostWorkers);
  const int in_pod = environment.contains("LOCAL_WORLD_SIZE") ? number("LOCAL_WORLD_SIZE", 1, size) : 1;
  if (size % in_pod != 0) {
    throw InputError{text("WORLD_SIZE is ", size, ", which pods of ", in_pod,
                          " workers cannot make up. Set it to the Job's completions times LOCAL_WORLD_SIZE.")};
  }
  const int pod = number("JOB_COMPLETION_INDEX", 0, (size / in_pod) - 1);
  if (in_pod == 1) return Launcher{kIndexedJob, kByAddress, pod, size};
  const int local_rank = number("LOCAL_RANK", 0, in_pod - 1);
  return Launcher{kIndexedJob, kByAddress, (pod * in_pod) + local_rank, size, local_rank};
}

// The innermost comes first: mpirun inside a Slurm job, or torchrun inside a pod, leaves the outer variables set.
constexpr std::array kDetectors{by_convention<kLockstepRun>,
                                from_real_torchrun,
                                by_convention<kOpenMpi>,
                                by_convention<kTorchrun>,
                                by_convention<kHydra>,
                                from_tf_config,
                                from_slurm,
                                by_convention<kAnyPmi>,
                                from_indexed_job};

}  // namespace

std::string variable_in(const Environment& environment, std::string_view name) {
  const auto entry = environment.find(name);
  return entry == environment.end() ? std::string{} : entry->second;
}

ExitStatus status_after_loss(const Environment& environment) {
  return variable_in(environment, kFailAfterLossVariable) == "1" ? kExitFailed : kExitStopped;
}

Launcher detect_launcher(const Environment& environment) {
  for (const auto detect : kDetectors) {
    if (const std::optional<Launcher> launcher = detect(environment)) return *launcher;
  }
  return {};
}

std::string explain_strangers(const Launcher& launcher, std::string_view why_no_mpi) {
  const std::string opening = text(launcher.name, " started ", launcher.size, " ranks, but ",
                                   why_no_mpi.empty() ? "gives them no way to find each other." : why_no_mpi,
                                   " They would train separately, so none does. ");
  const std::string_view by_address = "MASTER_ADDR to rank 0's host and MASTER_PORT to a free port there.";
  if (launcher.name == kSrun) {
    return text(opening, "Give all the same secret in ", kTokenVariable,
                why_no_mpi.empty() ? ", or give srun --mpi=pmix." : " to meet without MPI.");
  }
  if (launcher.name == kIndexedJob) return text(opening, "Set ", by_address);
  return text(opening,
              why_no_mpi.empty() ? "Start them with the mpirun of Open MPI or MPICH, or" : "Without MPI, start them",
              " with `lockstep run`; or run `coordinator --listen HOST:PORT --workers ", launcher.size,
              "` and give them --coordinator HOST:PORT. Or set ", by_address);
}

}  // namespace lockstep
