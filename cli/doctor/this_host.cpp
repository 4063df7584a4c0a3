#include <grpc/grpc.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/utsname.h>

#include <algorithm>
#include <array>

#include "base/host.h"
#include "base/text.h"
#include "cli/doctor/host.h"
#include "collectives/mpi/library.h"
#include "worker/hardware/dev_shm.h"
#include "worker/launch/process.h"

#ifdef LOCKSTEP_WITH_CUDA
#include <cuda_runtime_api.h>
#include <nccl.h>
#endif

namespace lockstep::doctor {
namespace {

std::uint64_t limit_of(int resource) {
  rlimit limit{};
  return ::getrlimit(resource, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY ? limit.rlim_cur : UINT64_MAX;
}

std::string describe_system() {
  utsname kernel{};
  ::uname(&kernel);
  return text(kernel.sysname, ' ', kernel.release, ' ', kernel.machine, ", gRPC core ", grpc_version_string());
}

Finding inspect_mpi() {
  try {
    const MpiLibrary mpi = load_mpi();
    return {"MPI", text(mpi.version, ", from ", mpi.path, '.')};
  } catch (const NoMpiError& error) {
    return {"MPI", text("None, which only mpirun and --transport mpi miss: ", error.what())};
  } catch (const InputError& error) {
    return from_message("MPI", Level::kWarning, error.what());
  }
}

std::vector<Interface> outward_interfaces() {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return {};
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner{first, ::freeifaddrs};
  std::vector<Interface> interfaces;
  for (const std::string& address : outward_addresses()) {  // In the order in which peers try them.
    for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
      if (entry->ifa_addr == nullptr) continue;
      const socklen_t length = entry->ifa_addr->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
      std::array<char, NI_MAXHOST> spelled{};
      ::getnameinfo(entry->ifa_addr, length, spelled.data(), spelled.size(), nullptr, 0, NI_NUMERICHOST);
      if (address != spelled.data()) continue;
      auto known = std::ranges::find(interfaces, std::string_view{entry->ifa_name}, &Interface::name);
      if (known == interfaces.end()) known = interfaces.insert(known, Interface{entry->ifa_name});
      known->addresses.push_back(address);
    }
  }
  return interfaces;
}

#ifdef LOCKSTEP_WITH_CUDA

void inspect_gpus(Host& host) {
  const auto cuda_release = [](int version) { return text(version / 1000, '.', version % 1000 / 10); };
  int driver = 0;
  int nccl = 0;
  int count = 0;
  cudaDriverGetVersion(&driver);
  ncclGetVersion(&nccl);
  host.built_with_cuda = true;
  host.versions +=
      text(", CUDA ", cuda_release(CUDART_VERSION), ", NCCL ", nccl / 10000, '.', nccl % 10000 / 100, '.', nccl % 100);
  if (driver > 0) host.system += text(", a driver for CUDA ", cuda_release(driver));
  if (const cudaError_t error = cudaGetDeviceCount(&count); error != cudaSuccess) {
    host.cuda_error = driver == 0 ? "no NVIDIA driver is loaded" : cudaGetErrorString(error);
  }

  const std::vector<GpuInfo> visible = visible_gpus();
  for (int from = 0; from < std::ssize(visible); ++from) {
    Card& card = host.cards.emplace_back(Card{visible[from]});
    try {
      require_supported(card.info);
    } catch (const InputError& error) {
      card.unsupported = error.what();
    }
    for (int to = 0; to < std::ssize(visible); ++to) {
      int can = 0;
      if (to != from && (cudaDeviceCanAccessPeer(&can, from, to) != cudaSuccess || can == 0)) {
        card.without_peer_access.push_back(to);
      }
    }
  }
}

#else

void inspect_gpus(Host& host) { host.cuda_error = "this build has no CUDA"; }

#endif

}  // namespace

Host inspect_this_host() {
  Host host{.name = host_name(),
            .environment = read_environment(),
            .versions = "Lockstep " LOCKSTEP_VERSION " for torch " LOCKSTEP_TORCH_VERSION,
            .system = describe_system(),
            .mpi = inspect_mpi(),
            .cores = allowed_cores(),
            .free_in_dev_shm = free_in_dev_shm(),
            .most_locked_bytes = limit_of(RLIMIT_MEMLOCK),
            .most_open_files = limit_of(RLIMIT_NOFILE),
            .interfaces = outward_interfaces()};
  inspect_gpus(host);
  return host;
}

}  // namespace lockstep::doctor
