#include "worker/connect/probe_process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "base/text.h"
#include "coordinator/token.h"
#include "worker/connect/probe_protocol.h"
#include "worker/launch/process.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kMostFoldersUp = 6;  // From lib/python3.11/site-packages/_lockstep_native/lib to the environment.
constexpr Seconds kWaitForKill{2};

fs::path file_of_this_code() {
  Dl_info info{};
  link_map* object = nullptr;
  const bool known = ::dladdr1(reinterpret_cast<void*>(&file_of_this_code), &info, reinterpret_cast<void**>(&object),
                               RTLD_DL_LINKMAP) != 0;
  std::error_code unreadable;
  return fs::canonical(known && *object->l_name != '\0' ? object->l_name : "/proc/self/exe", unreadable);
}

// posix_spawn neither copies this process's memory nor runs its libraries' fork handlers.
int spawn(const std::string& program, int socket, pid_t& pid) {
  std::vector<std::string> assignments;
  for (const auto& [name, value] : read_environment()) {
    if (name != kTokenVariable) assignments.push_back(text(name, '=', value));
  }
  std::vector<char*> variables(assignments.size() + 1);
  for (std::size_t index = 0; index < assignments.size(); ++index) variables[index] = assignments[index].data();
  const std::array<char*, 3> words{const_cast<char*>(program.c_str()), const_cast<char*>("probe"), nullptr};

  posix_spawn_file_actions_t files;
  ::posix_spawn_file_actions_init(&files);
  ::posix_spawn_file_actions_adddup2(&files, socket, kProbeSocket);
  // MPI leaves descriptors open across an exec, and before glibc 2.34 no action closes them all.
  std::error_code unreadable;
  for (const fs::directory_entry& entry : fs::directory_iterator{"/proc/self/fd", unreadable}) {
    const int descriptor = std::stoi(entry.path().filename());
    if (descriptor > kProbeSocket) ::posix_spawn_file_actions_addclose(&files, descriptor);
  }
  // These ask the worker to save and stop. The child's death by one of them would be taken for NCCL's fault.
  sigset_t held;
  ::sigemptyset(&held);
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGHUP}) ::sigaddset(&held, signal);
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setsigmask(&attributes, &held);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);

  const int error = ::posix_spawnp(&pid, program.c_str(), &files, &attributes, words.data(), variables.data());
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&files);
  return error;
}

}  // namespace

std::string find_lockstep_program(const Environment& environment) {
  if (const auto named = environment.find(kProgramVariable); named != environment.end()) return named->second;
  const fs::path code = file_of_this_code();
  struct stat ours{};
  if (::stat(code.c_str(), &ours) != 0) return "lockstep";
  // Anybody may be able to write to a folder further up, so the program must have the same owner as this code.
  const auto is_ours = [&](const fs::path& program) {
    struct stat its{};
    return ::stat(program.c_str(), &its) == 0 && S_ISREG(its.st_mode) && its.st_uid == ours.st_uid &&
           ::access(program.c_str(), X_OK) == 0;
  };
  fs::path folder = code.parent_path();
  if (is_ours(folder / "lockstep")) return folder / "lockstep";
  for (int up = 0; up < kMostFoldersUp; ++up, folder = folder.parent_path()) {
    if (is_ours(folder / "bin/lockstep")) return folder / "bin/lockstep";
  }
  return "lockstep";
}

ProbeProcess::ProbeProcess(const Environment& environment) : program_(find_lockstep_program(environment)) {
  std::array<int, 2> ends{-1, -1};
  const bool paired = ::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) == 0;
  socket_ = FileDescriptor{ends[0]};
  const FileDescriptor childs_end{ends[1]};
  if (const int error = paired ? spawn(program_, childs_end.get(), pid_) : errno; error != 0) {
    pid_ = 0;
    why_not_started_ = std::generic_category().message(error);
  }
}

std::string ProbeProcess::end() {
  socket_ = {};
  const pid_t pid = std::exchange(pid_, 0);
  int status = 0;
  pid_t reaped = pid == 0 ? -1 : ::waitpid(pid, &status, WNOHANG);
  if (reaped == 0) ::kill(pid, SIGKILL);
  // A child that is stuck in the driver cannot even be killed, so the wait for it has a limit.
  for (const Deadline enough = Deadline::after(kWaitForKill); reaped == 0 && !enough.passed();) {
    std::this_thread::sleep_for(std::chrono::milliseconds{1});
    reaped = ::waitpid(pid, &status, WNOHANG);
  }
  if (reaped <= 0) return "ended";
  if (WIFEXITED(status)) return text("exited with status ", WEXITSTATUS(status));
  return text("was killed by signal ", WTERMSIG(status), " (", ::strsignal(WTERMSIG(status)), ")");
}

}  // namespace lockstep
