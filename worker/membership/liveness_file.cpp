#include "worker/membership/liveness_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/error.h"
#include "base/file_descriptor.h"
#include "base/text.h"

namespace lockstep {

LivenessFile::LivenessFile(std::string path) : path_(std::move(path)) {
  if (path_.empty() || ::access((std::filesystem::absolute(path_).parent_path() / ".").c_str(), W_OK) == 0) return;
  throw InputError{text(kProgressFileVariable, " is ", in_quotes(path_), ", whose folder is missing or read-only.")};
}

LivenessFile::~LivenessFile() {
  if (due_.load() != Clock::time_point{}) ::unlink(path_.c_str());
}

void LivenessFile::touch() {
  if (path_.empty() || Clock::now() < due_.load()) return;
  due_ = Clock::now() + std::chrono::seconds{1};
  const FileDescriptor file{::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0644)};
  if (file) ::futimens(file.get(), nullptr);
}

}  // namespace lockstep
