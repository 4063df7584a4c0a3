// The safetensors file format, over plain bytes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "worker/files/atomic_file.h"

namespace lockstep {

// A borrowed tensor in row-major order.
struct TensorBytes {
  std::string name;
  std::string dtype;  // As safetensors spells it: "F32", "I64", "BF16" and so on.
  std::vector<std::int64_t> shape;
  Bytes bytes;
  ByteStream stream;  // If set, it makes the bytes as they are written, so that they need not fit in memory.
};

const TensorBytes* find_tensor(std::span<const TensorBytes> sorted,
                               const std::string& name);  // Null if it is not there.

using Metadata = std::map<std::string, std::string>;

// Atomic and durable. The bytes depend on the tensors and metadata alone, not on their order. Throws std::system_error,
// which gives the path and the size.
void write_safetensors(const std::filesystem::path& path, std::span<const TensorBytes> tensors,
                       const Metadata& metadata);

// A file mapped into memory. Throws InputError if it is missing or malformed.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::filesystem::path& path);
  SafetensorsFile(SafetensorsFile&& from) noexcept;
  SafetensorsFile& operator=(SafetensorsFile&& from) noexcept;
  ~SafetensorsFile();

  [[nodiscard]] std::span<const TensorBytes> tensors() const;  // Sorted by name.
  [[nodiscard]] const TensorBytes* find(const std::string& name) const { return find_tensor(tensors(), name); }
  [[nodiscard]] const Metadata& metadata() const;
  [[nodiscard]] std::string_view header() const;  // Every byte before the first tensor's.

  void release_pages() const;  // From this process's resident memory. They are mapped again when they are next read.

  void add_missing_from(SafetensorsFile other);  // From here on, tensors() and find() also give those.

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
