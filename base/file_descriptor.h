#pragma once

#include <unistd.h>

#include <utility>

namespace lockstep {

class FileDescriptor {
 public:
  FileDescriptor() = default;
  explicit FileDescriptor(int raw) : raw_(raw) {}
  FileDescriptor(FileDescriptor&& from) noexcept : raw_(std::exchange(from.raw_, -1)) {}
  FileDescriptor& operator=(FileDescriptor&& from) noexcept {
    std::swap(raw_, from.raw_);
    return *this;
  }
  ~FileDescriptor() {
    if (raw_ >= 0) ::close(raw_);
  }

  [[nodiscard]] int get() const { return raw_; }
  [[nodiscard]] int release() { return std::exchange(raw_, -1); }
  explicit operator bool() const { return raw_ >= 0; }

 private:
  int raw_ = -1;
};

}  // namespace lockstep
