#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <utility>

namespace lockstep {

// What can be summed. kInt64 wraps, and also carries exact mode's fixed-point numbers.
enum class DType : std::uint8_t { kFloat32, kFloat64, kInt64 };

constexpr std::size_t size_of(DType type) { return type == DType::kFloat32 ? 4 : 8; }

using Bfloat16 = std::uint16_t;  // The upper half of a float.

// Owns memory of some device, aligned to 64 bytes.
class Buffer {
 public:
  using Release = std::function<void(std::byte*)>;

  Buffer() = default;
  Buffer(void* data, std::size_t bytes, Release release)
      : data_(static_cast<std::byte*>(data), std::move(release)), bytes_(bytes) {}

  [[nodiscard]] std::byte* data() const { return data_.get(); }
  [[nodiscard]] std::size_t size() const { return data_ ? bytes_ : 0; }

  template <class T>
  [[nodiscard]] T* as() const {
    return reinterpret_cast<T*>(data_.get());
  }

 private:
  std::unique_ptr<std::byte, Release> data_;
  std::size_t bytes_ = 0;
};

// An embedding table, and the type in which its gradient is summed (kFloat32 or kInt64).
struct TableShape {
  std::int64_t rows = 0;
  std::int64_t width = 0;
  DType type = DType::kFloat32;

  [[nodiscard]] std::size_t row_bytes() const { return static_cast<std::size_t>(width) * size_of(type); }
};

// Borrowed rows of a table, each id once, in no promised order. The count stays in device memory, so that a GPU's host
// need not wait for it; `capacity` is the host's upper bound.
struct Rows {
  const std::int64_t* ids = nullptr;
  const void* values = nullptr;
  const std::int64_t* count = nullptr;
  std::size_t capacity = 0;
};

}  // namespace lockstep
