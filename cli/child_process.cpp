#include "cli/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>
#include <vector>

#include "base/error.h"
#include "base/file_descriptor.h"
#include "base/text.h"

namespace lockstep {
namespace {

std::vector<char*> as_c_array(std::span<const std::string> strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (const std::string& string : strings) pointers.push_back(const_cast<char*>(string.c_str()));
  pointers.push_back(nullptr);
  return pointers;
}

void wait_for_end(pid_t pid) {
  while (::waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
  }
}

// Runs between fork and exec in a process that had threads, so it must not allocate. posix_spawn would not do, as it
// cannot set PR_SET_PDEATHSIG.
[[noreturn]] void exec_in_child(char* const* command, char* const* environment, const sigset_t& mask, pid_t parent,
                                bool own_session, int report) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (::getppid() != parent) ::_exit(kExitFailed);
  // Only the foreground group may read a terminal, unless the reader is of another session.
  if (own_session) {
    ::setsid();
  } else {
    ::setpgid(0, 0);
  }
  // The child is outside the terminal's foreground group, so these signals would stop it if it used the terminal.
  static_cast<void>(std::signal(SIGTTOU, SIG_IGN));
  static_cast<void>(std::signal(SIGTTIN, SIG_IGN));
  ::sigprocmask(SIG_SETMASK, &mask, nullptr);
  ::execvpe(command[0], command, environment);
  const int error = errno;
  [[maybe_unused]] const ssize_t written = ::write(report, &error, sizeof error);
  ::_exit(kExitFailed);
}

}  // namespace

std::string ChildProcess::Exit::described() const {
  if (signal == 0) return text("exited with status ", status);
  return text("was killed by signal ", signal, " (", ::strsignal(signal), ")");
}

ChildProcess::ChildProcess(std::span<const std::string> command, const Environment& environment,
                           const sigset_t& signal_mask, bool reads_terminal)
    : has_own_session_(reads_terminal) {
  std::vector<std::string> assignments;
  for (const auto& [name, value] : environment) assignments.push_back(text(name, '=', value));
  const std::vector<char*> words = as_c_array(command);
  const std::vector<char*> variables = as_c_array(assignments);

  // A successful exec closes the pipe, and a failed one sends its errno through it.
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0)
    throw std::system_error{errno, std::generic_category(), "cannot make a pipe"};
  const FileDescriptor report{ends[0]};
  {
    const FileDescriptor childs_end{ends[1]};
    const pid_t parent = ::getpid();
    pid_ = ::fork();
    if (pid_ < 0) throw std::system_error{errno, std::generic_category(), "cannot start a process"};
    if (pid_ == 0)
      exec_in_child(words.data(), variables.data(), signal_mask, parent, has_own_session_, childs_end.get());
  }
  int error = 0;
  while (::read(report.get(), &error, sizeof error) < 0 && errno == EINTR) {
  }
  if (error == 0) return;
  wait_for_end(pid_);
  throw InputError{text("cannot start ", in_quotes(command.front()), ": ", std::generic_category().message(error),
                        ". Build it, or name another program with --program.")};
}

ChildProcess::~ChildProcess() {
  if (!running_) return;
  signal(SIGKILL);
  wait_for_end(pid_);
}

void ChildProcess::signal(int number) const {
  // The kernel discards SIGTSTP for a group with no parent in its session.
  if (running_) ::kill(-pid_, number == SIGTSTP && has_own_session_ ? SIGSTOP : number);
}

std::optional<ChildProcess::Exit> ChildProcess::reap() {
  siginfo_t info{};
  if (!running_ || ::waitid(P_PID, pid_, &info, WEXITED | WNOHANG | WNOWAIT) != 0 || info.si_pid == 0) {
    return std::nullopt;
  }
  signal(SIGKILL);  // Kills what it left behind. Until it is reaped, no other process can get its group's id.
  wait_for_end(pid_);
  running_ = false;
  return info.si_code == CLD_EXITED ? Exit{.status = info.si_status} : Exit{.signal = info.si_status};
}

}  // namespace lockstep
