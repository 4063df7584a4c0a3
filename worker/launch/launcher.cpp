#include "worker/launch/launcher.h"

#include <array>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "coordinator/server.h"
#include "coordinator/token.h"
#include "worker/launch/store_address.h"
#include "worker/launch/tf_config.h"

namespace lockstep {
namespace {

// The names of a launcher's variables. The launcher is recognised when `marker` and `size` are both set.
struct Convention {
  std::string_view name;
  RendezvousKind rendezvous;
  std::string_view marker;
  std::string_view rank;
  std::string_view size;
  std::string_view local_rank;
};

constexpr std::string_view kIndexedJob = "a Kubernetes Indexed Job";
constexpr std::string_view kTrainJob = "a Kubeflow TrainJob";
constexpr std::string_view kTfConfig = "TF_CONFIG's cluster";
constexpr RendezvousKind kByAddress = RendezvousKind::kAddress;

constexpr Convention kLockstepRun{
    "lockstep run", RendezvousKind::kLauncherCoordinator, kRankVariable, kRankVariable, kSizeVariable, kRankVariable};
constexpr Convention kOpenMpi{"mpirun",
                              RendezvousKind::kMpi,
                              "OMPI_COMM_WORLD_SIZE",
                              "OMPI_COMM_WORLD_RANK",
                              "OMPI_COMM_WORLD_SIZE",
                              "OMPI_COMM_WORLD_LOCAL_RANK"};
constexpr Convention kTorchrun{"torchrun", kByAddress, "RANK", "RANK", "WORLD_SIZE", "LOCAL_RANK"};
constexpr Convention kHydra{"mpirun",   RendezvousKind::kMpi, "MPI_LOCALRANKID",
                            "PMI_RANK", "PMI_SIZE",           "MPI_LOCALRANKID"};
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

std::optional<Launcher> read_launcher(const Convention& convention, const Environment& environment) {
  if (!environment.contains(convention.marker) || !environment.contains(convention.size)) return std::nullopt;
  Launcher launcher{convention.name, convention.rendezvous};
  launcher.size = read_number(environment, launcher.name, convention.size, 1, kMostWorkers);
  launcher.rank = read_number(environment, launcher.name, convention.rank, 0, launcher.size - 1);
  if (environment.contains(convention.local_rank)) {
    launcher.local_rank = read_number(environment, launcher.name, convention.local_rank, 0, launcher.size - 1);
  }
  return launcher;
}

template <const Convention& kConvention>
std::optional<Launcher> by_convention(const Environment& environment) {
  return read_launcher(kConvention, environment);
}

// Other tools set RANK too and then start mpirun, so RANK alone yields to Open MPI's variables. The real torchrun does
// not, as it may be started by mpirun but never starts it.
std::optional<Launcher> from_real_torchrun(const Environment& environment) {
  return environment.contains("TORCHELASTIC_RUN_ID") ? read_launcher(kTorchrun, environment) : std::nullopt;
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
  return read_launcher(
      {kSrun, has_pmix ? RendezvousKind::kMpi : kByAddress, "SLURM_STEP_ID", "SLURM_PROCID",
       environment.contains("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS", "SLURM_LOCALID"},
      environment);
}

// A pod may hold several workers, which pod-workers starts.
int workers_in_pod(const Environment& environment, std::string_view launcher, int most) {
  return environment.contains("LOCAL_WORLD_SIZE") ? read_number(environment, launcher, "LOCAL_WORLD_SIZE", 1, most) : 1;
}

Launcher in_a_pod(const Environment& environment, std::string_view launcher, std::string_view index, int pods,
                  int in_pod) {
  const int pod = read_number(environment, launcher, index, 0, pods - 1);
  if (in_pod == 1) return {launcher, kByAddress, pod, pods};
  const int local_rank = read_number(environment, launcher, "LOCAL_RANK", 0, in_pod - 1);
  return {launcher, kByAddress, (pod * in_pod) + local_rank, pods * in_pod, local_rank};
}

// Without WORLD_SIZE, the Job's indexes may be separate runs of a sweep.
std::optional<Launcher> from_indexed_job(const Environment& environment) {
  if (!environment.contains("JOB_COMPLETION_INDEX") || !environment.contains("WORLD_SIZE")) return std::nullopt;
  const int size = read_number(environment, kIndexedJob, "WORLD_SIZE", 1, kMostWorkers);
  const int in_pod = workers_in_pod(environment, kIndexedJob, size);
  if (size % in_pod != 0) {
    throw InputError{text("WORLD_SIZE is ", size, ", which pods of ", in_pod,
                          " workers cannot make up. Set it to the Job's completions times LOCAL_WORLD_SIZE.")};
  }
  return in_a_pod(environment, kIndexedJob, "JOB_COMPLETION_INDEX", size / in_pod, in_pod);
}

// Kubeflow Trainer sets only torchrun's flags, as PET_ variables. PET_NPROC_PER_NODE is ignored: it says how many
// workers torchrun would have started, not how many there are.
std::optional<Launcher> from_train_job(const Environment& environment) {
  if (!environment.contains("PET_NODE_RANK") || !environment.contains("PET_NNODES")) return std::nullopt;
  const int pods = read_number(environment, kTrainJob, "PET_NNODES", 1, kMostWorkers);
  const int in_pod = workers_in_pod(environment, kTrainJob, kMostWorkers / pods);
  return in_a_pod(environment, kTrainJob, "PET_NODE_RANK", pods, in_pod);
}

// Every known launcher. The first that matches wins, so the innermost comes first: mpirun inside a Slurm job, or
// torchrun inside a pod, leaves the outer launcher's variables set.
constexpr std::array kDetectors{by_convention<kLockstepRun>,
                                from_real_torchrun,
                                by_convention<kOpenMpi>,
                                by_convention<kTorchrun>,
                                by_convention<kHydra>,
                                from_tf_config,
                                from_slurm,
                                by_convention<kAnyPmi>,
                                from_indexed_job,
                                from_train_job};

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

bool ends_all_ranks_when_one_dies(const Launcher& launcher, const Environment& environment) {
  return launcher.rendezvous == RendezvousKind::kMpi || launcher.name == kAnyPmi.name ||
         environment.contains("TORCHELASTIC_RUN_ID");
}

std::optional<Address> find_rank_zero_address(const Launcher& launcher, const Environment& environment,
                                              bool has_token) {
  if (launcher.size == 1) return std::nullopt;
  if (launcher.name == kTfConfig) return read_tf_config(variable_in(environment, kTfConfigVariable))->rank_zero;
  if (launcher.name != kSrun && launcher.name != kIndexedJob && launcher.name != kTrainJob) return std::nullopt;
  const std::optional<StoreAddress> address = find_store_address(environment);
  if (!address) return std::nullopt;
  if (launcher.name == kSrun) {
    if (environment.contains("MASTER_PORT")) return std::nullopt;  // It may be meant for a script's own process group.
    if (variable_in(environment, "SLURM_STEP_NUM_NODES") == "1") return Address::loopback(address->port);
    if (!has_token) return std::nullopt;
  }
  return Address{address->host, address->port};
}

std::string explain_no_rendezvous(const Launcher& launcher, std::string_view why_no_mpi) {
  const std::string opening = text(launcher.name, " started ", launcher.size, " ranks, but ",
                                   why_no_mpi.empty() ? "gives them no way to find each other." : why_no_mpi,
                                   " They would train separately, so none does. ");
  const std::string_view by_address = "MASTER_ADDR to rank 0's host and MASTER_PORT to a free port there.";
  if (launcher.name == kSrun) {
    return text(opening, "Give all the same secret in ", kTokenVariable,
                why_no_mpi.empty() ? ", or give srun --mpi=pmix." : " to meet without MPI.");
  }
  if (launcher.name == kIndexedJob || launcher.name == kTrainJob) return text(opening, "Set ", by_address);
  return text(opening,
              why_no_mpi.empty() ? "Start them with the mpirun of Open MPI or MPICH, or" : "Without MPI, start them",
              " with `lockstep run`; or run `coordinator --listen HOST:PORT --workers ", launcher.size,
              "` and give them --coordinator HOST:PORT. Or set ", by_address);
}

}  // namespace lockstep
