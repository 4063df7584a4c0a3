#include "worker/launch/launcher.h"

#include <array>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "coordinator/server.h"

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

// The innermost comes first: mpirun inside a Slurm job leaves Slurm's variables set. A batch script has a rank too, so
// Slurm's sign is that of a step.
constexpr std::array kConventions{
    Convention{"lockstep run", Meeting::kAtLaunchersCoordinator, kRankVariable, kRankVariable, kSizeVariable,
               kRankVariable},
    Convention{"mpirun", Meeting::kOverMpi, "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
               "OMPI_COMM_WORLD_LOCAL_RANK"},
    Convention{"torchrun", Meeting::kAtStoreOrNamedCoordinator, "RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK"},
    Convention{"another MPI's mpirun", Meeting::kAtStoreOrNamedCoordinator, "MPI_LOCALRANKID", "PMI_RANK", "PMI_SIZE",
               "MPI_LOCALRANKID"},
    Convention{"Slurm's srun", Meeting::kAtStoreOrNamedCoordinator, "SLURM_STEP_ID", "SLURM_PROCID",
               "SLURM_STEP_NUM_TASKS", "SLURM_LOCALID"},
    Convention{"Slurm's srun", Meeting::kAtStoreOrNamedCoordinator, "SLURM_STEP_ID", "SLURM_PROCID", "SLURM_NTASKS",
               "SLURM_LOCALID"},
    Convention{"another MPI's mpirun", Meeting::kAtStoreOrNamedCoordinator, "PMI_RANK", "PMI_RANK", "PMI_SIZE", ""},
};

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

}  // namespace

Launcher detect_launcher(const Environment& environment) {
  for (const Convention& convention : kConventions) {
    if (!environment.contains(convention.sign) || !environment.contains(convention.size)) continue;
    Launcher launcher{convention.name, convention.meeting};
    launcher.size = read_number(environment, launcher.name, convention.size, 1, kMostWorkers);
    launcher.rank = read_number(environment, launcher.name, convention.rank, 0, launcher.size - 1);
    if (environment.contains(convention.local_rank)) {
      launcher.local_rank = read_number(environment, launcher.name, convention.local_rank, 0, launcher.size - 1);
    }
    return launcher;
  }
  return {};
}

std::string explain_strangers(const Launcher& launcher) {
  const std::string why = launcher.meeting == Meeting::kOverMpi
                              ? ", but MPI says otherwise, so that mpirun belongs to another MPI than this program's"
                              : ", but gives them no way to find each other";
  return text(launcher.name, " started ", launcher.size, " ranks", why,
              ". They would train separately, so none does. Start them with the mpirun of the Open MPI that Lockstep "
              "was built with, or with `lockstep run`; or run `coordinator --listen HOST:PORT --workers ",
              launcher.size, "` and give them --coordinator HOST:PORT.",
              launcher.meeting == Meeting::kOverMpi
                  ? ""
                  : " Or set MASTER_ADDR to rank 0's host and MASTER_PORT to a free port there.");
}

}  // namespace lockstep
