#include "collectives/mpi/library.h"

#include <dlfcn.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <vector>

#include "base/host.h"
#include "base/text.h"

namespace lockstep {
namespace {

enum class MpiAbi : std::uint8_t { kOpenMpi, kMpich };

// Profilers replace the MPI_ functions but not the PMPI_ ones, so this symbol identifies the real library.
constexpr const char* kMpiProbeSymbol = "PMPI_Init_thread";

std::string process_variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

// Each mpi.h makes programs refer to one of these symbols, so every library of that ABI has it.
std::optional<MpiAbi> abi_of(void* library) {
  if (::dlsym(library, "ompi_mpi_comm_world") != nullptr) return MpiAbi::kOpenMpi;
  if (::dlsym(library, "MPIR_Dup_fn") != nullptr) return MpiAbi::kMpich;
  return std::nullopt;
}

std::string path_of_mpi(void* library) {
  Dl_info found{};
  return ::dladdr(::dlsym(library, kMpiProbeSymbol), &found) != 0 ? found.dli_fname : "the MPI library";
}

MpiLibrary bind_mpi(void* library, MpiAbi abi) {
  MpiLibrary mpi;
  mpi.path = path_of_mpi(library);
  const auto bind = [&]<class Target>(Target& target, const char* name) {
    void* const symbol = ::dlsym(library, name);
    if (symbol == nullptr) {
      throw InputError{text(mpi.path, " lacks ", name, ". Lockstep needs MPI 3.0 or later: name such a library in ",
                            kLibmpiVariable, ", or set that to none.")};
    }
    target = reinterpret_cast<Target>(symbol);
  };
  if (abi == MpiAbi::kOpenMpi) {
    bind(mpi.comm_world, "ompi_mpi_comm_world");
    bind(mpi.byte, "ompi_mpi_byte");
    bind(mpi.float32, "ompi_mpi_float");
    bind(mpi.sum, "ompi_mpi_op_sum");
    bind(mpi.errors_return, "ompi_mpi_errors_return");
    bind(mpi.request_null, "ompi_request_null");
    mpi.status_ignore = 0;
    mpi.in_place = 1;
  } else {
    mpi.comm_world = 0x44000000;
    mpi.byte = 0x4c00010d;
    mpi.float32 = 0x4c00040a;
    mpi.sum = 0x58000003;
    mpi.errors_return = 0x54000001;
    mpi.request_null = 0x2c000000;
    mpi.status_ignore = 1;
    mpi.in_place = -1;
  }
  bind(mpi.initialized, "MPI_Initialized");
  bind(mpi.init_thread, "MPI_Init_thread");
  bind(mpi.query_thread, "MPI_Query_thread");
  bind(mpi.finalize, "MPI_Finalize");
  bind(mpi.error_string, "MPI_Error_string");
  bind(mpi.comm_set_errhandler, "MPI_Comm_set_errhandler");
  bind(mpi.comm_rank, "MPI_Comm_rank");
  bind(mpi.comm_size, "MPI_Comm_size");
  bind(mpi.comm_idup, "MPI_Comm_idup");
  bind(mpi.comm_free, "MPI_Comm_free");
  bind(mpi.isend, "MPI_Isend");
  bind(mpi.irecv, "MPI_Irecv");
  bind(mpi.test, "MPI_Test");
  bind(mpi.cancel, "MPI_Cancel");
  bind(mpi.request_free, "MPI_Request_free");
  bind(mpi.allreduce, "MPI_Allreduce");

  int (*get_version)(char* version, int* length) = nullptr;
  bind(get_version, "MPI_Get_library_version");
  std::array<char, 8192> version{};  // MPI_MAX_LIBRARY_VERSION_STRING of MPICH, which is the larger.
  int length = 0;
  get_version(version.data(), &length);  // Allowed while MPI is not running.
  const std::string whole = version.data();
  std::istringstream words{whole.substr(0, whole.find_first_of(",\n"))};
  for (std::string word; words >> word;) mpi.version += (mpi.version.empty() ? "" : " ") + word;
  return mpi;
}

// `origin` tells a reader of the error why this file was chosen.
MpiLibrary load_mpi_file(const std::string& file, const std::string& origin) {
  void* const library = ::dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  if (library == nullptr)
    throw NoMpiError{text(origin, ", which does not load on ", host_name(), ": ", ::dlerror(), '.')};
  const std::optional<MpiAbi> abi = abi_of(library);
  if (!abi) throw NoMpiError{text(origin, ", which has neither Open MPI's ABI nor MPICH's.")};
  void* const linked = ::dlsym(RTLD_DEFAULT, kMpiProbeSymbol);
  if (linked == nullptr || linked == ::dlsym(library, kMpiProbeSymbol)) {
    ::dlopen(file.c_str(), RTLD_LAZY | RTLD_GLOBAL);  // Open MPI's plug-ins may expect its symbols there.
    return bind_mpi(RTLD_DEFAULT, *abi);              // A global lookup finds a profiler's wrappers first.
  }
  if (abi_of(RTLD_DEFAULT) == abi) {  // The loader would mix the internal symbols of the two.
    throw NoMpiError{text(origin, ", but this program already holds ", path_of_mpi(RTLD_DEFAULT),
                          ", which only LD_PRELOAD can replace.")};
  }
  return bind_mpi(library, *abi);
}

// Finds the innermost launcher's ABI. mpirun is tested first, since it may run inside a Slurm step.
std::optional<MpiAbi> abi_of_launcher() {
  if (std::getenv("OMPI_COMM_WORLD_SIZE") != nullptr) return MpiAbi::kOpenMpi;
  if (std::getenv("MPI_LOCALRANKID") != nullptr) return MpiAbi::kMpich;
  if (std::getenv("PMIX_NAMESPACE") != nullptr) return MpiAbi::kOpenMpi;
  if (std::getenv("PMI_RANK") != nullptr) return MpiAbi::kMpich;
  return std::nullopt;
}

// Ranks inherit a socket to MPICH's launcher Hydra, and MPI_Init aborts without it. Python's subprocess closes it.
bool cut_off_from_hydra() {
  const std::string descriptor = process_variable("PMI_FD");
  std::error_code closed;
  return !descriptor.empty() && !std::filesystem::is_socket("/proc/self/fd/" + descriptor, closed);
}

// Returns the path of mpirun, or of its daemon on another host. Empty if neither is an ancestor of this process.
std::filesystem::path launcher_above() {
  constexpr std::array kNames{"mpirun", "mpiexec", "orterun", "orted", "prte", "hydra_pmi_proxy", "pmi_proxy"};
  for (const pid_t process : ancestors()) {
    std::error_code unreadable;
    auto program = std::filesystem::read_symlink(text("/proc/", process, "/exe"), unreadable);
    const std::string name = program.filename();
    if (std::ranges::any_of(kNames, [&](const char* known) { return name.starts_with(known); })) return program;
  }
  return {};
}

std::filesystem::path launcher_on_path() {
  std::istringstream folders{process_variable("PATH")};
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::error_code absent;
    if (auto program = std::filesystem::canonical(folder + "/mpirun", absent); !absent) return program;
  }
  return {};
}

std::vector<std::filesystem::path> library_folders_of(const std::filesystem::path& launcher) {
  std::vector<std::filesystem::path> folders;
  // Open MPI 5's mpirun exports its library folder before it execs PRRTE, which may be installed elsewhere.
  if (const std::string own = process_variable("OMPI_LIBDIR_LOC"); !own.empty()) folders.emplace_back(own);
  if (launcher.empty()) return folders;
  utsname system{};
  ::uname(&system);
  const std::string multiarch = text("lib/", system.machine, "-linux-gnu");
  for (const char* folder : {"lib", "lib64", multiarch.c_str(), "lib/release"}) {  // The last is Intel MPI's.
    folders.push_back(launcher.parent_path().parent_path() / folder);
  }
  return folders;
}

std::vector<std::string> library_names_of(std::optional<MpiAbi> abi) {
  std::vector<std::string> names;
  if (abi != MpiAbi::kMpich) names.emplace_back("libmpi.so.40");
  if (abi != MpiAbi::kOpenMpi) names.insert(names.end(), {"libmpi.so.12", "libmpich.so.12"});
  return names;
}

}  // namespace

std::string MpiLibrary::describe(int code) const {
  std::array<char, 1024> message{};  // No MPI_MAX_ERROR_STRING is greater.
  int length = 0;
  error_string(code, message.data(), &length);
  return message.data();
}

MpiLibrary load_mpi() {
  const std::string named = process_variable(kLibmpiVariable);
  if (named == "none") throw NoMpiError{text(kLibmpiVariable, " is none.")};
  const std::optional<MpiAbi> wanted = abi_of_launcher();
  if (wanted == MpiAbi::kMpich && cut_off_from_hydra()) {
    throw NoMpiError{"a program between mpirun and this one has closed the socket that PMI_FD names. Keep it open."};
  }
  if (!named.empty()) {
    try {
      return load_mpi_file(named, text(kLibmpiVariable, " names ", in_quotes(named)));
    } catch (const NoMpiError& error) {
      throw InputError{text(error.what(), " Name the launcher's libmpi.so.40 or libmpi.so.12 there, or unset it.")};
    }
  }
  if (const auto linked = abi_of(RTLD_DEFAULT); linked && wanted.value_or(*linked) == *linked) {
    return bind_mpi(RTLD_DEFAULT, *linked);
  }

  const std::vector<std::string> names = library_names_of(wanted);
  const std::filesystem::path launcher = wanted ? launcher_above() : launcher_on_path();
  for (const std::filesystem::path& folder : library_folders_of(launcher)) {
    for (const std::string& name : names) {
      const std::string file = folder / name;
      if (::access(file.c_str(), F_OK) == 0) return load_mpi_file(file, "mpirun's library is " + file);
    }
  }
  std::string failures;
  for (const std::string& name : names) {
    if (::dlopen(name.c_str(), RTLD_LAZY | RTLD_LOCAL) != nullptr) {
      return load_mpi_file(name, "the loader finds " + name);
    }
    // If the error starts with the library's name, it is merely absent. Otherwise one of its dependencies is missing.
    if (const std::string why = ::dlerror(); !why.starts_with(name)) failures += text(" (", name, ": ", why, ')');
  }
  throw NoMpiError{text(host_name(), " has no ", joined(names, " or "),
                        launcher.empty() ? "" : text(" beside ", launcher.string(), " or"), " on the loader's path",
                        failures, ". Add its folder to LD_LIBRARY_PATH, or name it in ", kLibmpiVariable, '.')};
}

}  // namespace lockstep
