#include "worker/status/nccl_log.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/text.h"

namespace lockstep::status {
namespace {

constexpr std::array kVariables{"NCCL_DEBUG", "NCCL_DEBUG_SUBSYS", "NCCL_DEBUG_FILE"};

}  // namespace

NcclLog::NcclLog() {
  if (std::ranges::any_of(kVariables, [](const char* name) { return std::getenv(name) != nullptr; })) return;
  file_ = FileDescriptor{::memfd_create("nccl-log", MFD_CLOEXEC)};
  // Not /proc/self, which in a child process would name some other file.
  const std::string path = text("/proc/", ::getpid(), "/fd/", file_.get());
  if (file_ && ::access(path.c_str(), W_OK) != 0) file_ = {};
  if (!file_) return;
  ::setenv("NCCL_DEBUG", "INFO", /*replace=*/1);
  ::setenv("NCCL_DEBUG_SUBSYS", "INIT", /*replace=*/1);
  ::setenv("NCCL_DEBUG_FILE", path.c_str(), /*replace=*/1);
}

NcclLog::~NcclLog() {
  if (!file_) return;
  for (const char* name : kVariables) ::unsetenv(name);
}

std::string NcclLog::contents() const {
  std::string log(file_ ? std::max<off_t>(0, ::lseek(file_.get(), 0, SEEK_END)) : 0, '\0');
  log.resize(std::max<ssize_t>(0, ::pread(file_.get(), log.data(), log.size(), 0)));
  return log;
}

std::string NcclLog::network() const {
  constexpr std::string_view kMarker = "NCCL INFO Using network ";
  const std::string log = contents();
  const std::size_t found = log.rfind(kMarker);
  if (found == std::string::npos) return "";
  const std::size_t begin = found + kMarker.size();
  return log.substr(begin, log.find('\n', begin) - begin);
}

}  // namespace lockstep::status
