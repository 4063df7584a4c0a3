#pragma once

#include <cstddef>
#include <cstdint>

namespace lockstep {

// Collectives that a library such as NCCL runs faster than Communicator::exchange() could. Communicator's rules apply.
// `part` may be this rank's own range of `whole`.
class NativeCollectives {
 public:
  enum class Type : std::uint8_t { kInt8, kUint8, kInt32, kInt64, kFloat16, kBfloat16, kFloat32, kFloat64 };
  enum class Operation : std::uint8_t { kSum, kAverage, kProduct, kMin, kMax };

  struct Rule {
    Type type;
    Operation operation;
  };

  virtual ~NativeCollectives() = default;

  virtual void reduce_all(void* data, std::size_t count, Rule rule) = 0;
  virtual void reduce_scatter(void* part, const void* whole, std::size_t part_count, Rule rule) = 0;
  virtual void all_gather(void* whole, const void* part, std::size_t part_bytes) = 0;
};

}  // namespace lockstep
