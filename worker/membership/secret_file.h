// Passes a secret from rank 0 to other hosts through a folder that they share.
#pragma once

#include <filesystem>
#include <string>

namespace lockstep {

// A new random secret, in a file that only its owner can read. The file ends with this object.
class SecretFile {
 public:
  explicit SecretFile(const std::filesystem::path& folder);
  SecretFile(const SecretFile&) = delete;
  SecretFile& operator=(const SecretFile&) = delete;
  ~SecretFile();

  [[nodiscard]] const std::string& name() const { return name_; }  // Tells nothing of the secret.

  // Empty if the file is not there, or others could read it. So it is also if the constructor could not write it.
  static std::string read(const std::filesystem::path& folder, const std::string& name);

 private:
  std::string name_;
  std::filesystem::path path_;
};

}  // namespace lockstep
