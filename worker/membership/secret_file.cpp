#include "worker/membership/secret_file.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <system_error>

#include "base/file_descriptor.h"
#include "base/secret.h"
#include "worker/files/atomic_file.h"

namespace lockstep {
namespace {

// Some network file systems give every file one mode, whatever was asked for.
bool is_private(const FileDescriptor& file) {
  struct stat found{};
  return ::fstat(file.get(), &found) == 0 && S_ISREG(found.st_mode) && (found.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

}  // namespace

// If rank 0 is killed before it deletes the file, the next start does, as with any partial file.
SecretFile::SecretFile(const std::filesystem::path& folder)
    : name_(random_token()), path_(partial_path(folder, name_)) {
  try {
    make_folder(folder);
  } catch (const std::system_error&) {
    return;  // The job reports this when it opens the folder.
  }
  const FileDescriptor file{::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, S_IRUSR | S_IWUSR)};
  const std::string secret = random_token();
  if (is_private(file)) static_cast<void>(write_fully(file.get(), std::as_bytes(std::span{secret})));
}

SecretFile::~SecretFile() { ::unlink(path_.c_str()); }

std::string SecretFile::read(const std::filesystem::path& folder, const std::string& name) {
  if (name.find_first_not_of("0123456789abcdef") != std::string::npos) return "";  // It came over the network.
  const FileDescriptor file{::open(partial_path(folder, name).c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)};
  std::string secret(name.size(), '\0');  // Both are tokens, and so of one length.
  return is_private(file) && ::read(file.get(), secret.data(), secret.size()) == std::ssize(secret) ? secret : "";
}

}  // namespace lockstep
