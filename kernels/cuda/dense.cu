// The CUDA versions of kernels/cpu/dense-inl.h. Only integers are added atomically, so no result depends on timing.
#include "kernels/cuda/launch.cuh"
#include "kernels/scalar.h"

namespace lockstep::gpu {
namespace {

template <class T>
__global__ void add_kernel(T* into, const T* from, std::size_t count) {
  for (std::size_t i = thread_index(); i < count; i += thread_count()) into[i] += from[i];
}

__global__ void to_bfloat16_kernel(Bfloat16* to, const float* from, std::size_t count) {
  for (std::size_t i = thread_index(); i < count; i += thread_count()) to[i] = scalar::to_bfloat16(from[i]);
}

__global__ void from_bfloat16_kernel(float* to, const Bfloat16* from, std::size_t count) {
  for (std::size_t i = thread_index(); i < count; i += thread_count()) to[i] = scalar::from_bfloat16(from[i]);
}

__global__ void add_bfloat16_kernel(float* into, const Bfloat16* from, std::size_t count) {
  for (std::size_t i = thread_index(); i < count; i += thread_count()) into[i] += scalar::from_bfloat16(from[i]);
}

__global__ void add_fixed_point_kernel(std::int64_t* into, const float* from, std::size_t count,
                                       FixedPointScalars format, std::uint32_t* faults) {
  std::uint32_t seen = 0;
  for (std::size_t i = thread_index(); i < count; i += thread_count()) {
    if (!scalar::add_fixed_point_at<OneLane<double>>(into + i, from + i, format)) {
      seen |= scalar::fixed_point_fault(from[i], format);
    }
  }
  if (seen != 0) atomicOr(faults, seen);
}

__global__ void from_fixed_point_kernel(float* to, const std::int64_t* from, std::size_t count, double unit) {
  for (std::size_t i = thread_index(); i < count; i += thread_count()) to[i] = scalar::from_fixed_point(from[i], unit);
}

constexpr std::size_t parts_in(std::size_t width) { return (width + scalar::kSquarePart - 1) / scalar::kSquarePart; }

// Each warp sums one part of kSquarePart elements. If `rows` is null, the values are one row.
__global__ void add_squares_kernel(std::uint64_t* bins, const float* values, const std::int64_t* rows,
                                   std::size_t width) {
  static_assert(scalar::kSquareLanes == kWarp && sizeof(SquareSum) == kBlock * sizeof(std::uint64_t));
  __shared__ std::uint64_t block_bins[kBlock];
  block_bins[threadIdx.x] = 0;
  __syncthreads();
  const std::size_t per_row = parts_in(width);
  const std::size_t parts = per_row * (rows == nullptr ? 1 : static_cast<std::size_t>(*rows));
  for (std::size_t part = warp_index(); part < parts; part += warp_count()) {
    const float* row = values + part / per_row * width;
    const std::size_t begin = part % per_row * scalar::kSquarePart;
    const std::size_t end = std::min(begin + scalar::kSquarePart, width);
    float sum = 0;
    for (std::size_t at = begin + lane_index(); at < end; at += kWarp) {
      sum += scalar::flushed_square<OneLane<float>>(row[at]);
    }
    const scalar::SquareTerm term = scalar::square_term(sum_into_first_lane(sum));
    if (lane_index() == 0) add_atomically(block_bins + term.bin, term.significand);
  }
  __syncthreads();
  if (block_bins[threadIdx.x] != 0) add_atomically(bins + threadIdx.x, block_bins[threadIdx.x]);
}

__global__ void add_checksum_kernel(std::uint64_t* sum, const std::uint32_t* halves, std::size_t bytes) {
  std::uint64_t total = thread_index() == 0 ? scalar::checksum_of_tail(halves, bytes) : 0;
  for (std::size_t i = thread_index(); i < bytes / 8; i += thread_count()) {
    total += scalar::checksum_term(halves[2 * i] | std::uint64_t{halves[2 * i + 1]} << 32, i);
  }
  total = sum_into_first_lane(total);
  if (lane_index() == 0) add_atomically(sum, total);
}

class Dense final : public DenseKernels {
 public:
  explicit Dense(Queue queue) : queue_(std::move(queue)) {}

  void add(void* into, const void* from, std::size_t count, DType type) override {
    with_sum_type(type, [&](auto zero) {
      using T = decltype(zero);
      launch(queue_, add_kernel<T>, count, static_cast<T*>(into), static_cast<const T*>(from), count);
    });
  }

  void to_bfloat16(Bfloat16* to, const float* from, std::size_t count) override {
    launch(queue_, to_bfloat16_kernel, count, to, from, count);
  }

  void from_bfloat16(float* to, const Bfloat16* from, std::size_t count) override {
    launch(queue_, from_bfloat16_kernel, count, to, from, count);
  }

  void add_bfloat16(float* into, const Bfloat16* from, std::size_t count) override {
    launch(queue_, add_bfloat16_kernel, count, into, from, count);
  }

  void add_fixed_point(std::int64_t* into, const float* from, std::size_t count, FixedPoint format,
                       std::uint32_t* faults) override {
    launch(queue_, add_fixed_point_kernel, count, into, from, count,
           FixedPointScalars{format.exponent, format.magnitude_bits}, faults);
  }

  void from_fixed_point(float* to, const std::int64_t* from, std::size_t count, int exponent) override {
    launch(queue_, from_fixed_point_kernel, count, to, from, count, std::ldexp(1.0, -exponent));
  }

  void add_squares(SquareSum* sum, const float* values, std::size_t count) override {
    launch(queue_, add_squares_kernel, parts_in(count) * kWarp, reinterpret_cast<std::uint64_t*>(sum), values, nullptr,
           count);
  }

  void add_row_squares(SquareSum* sum, const Rows& rows, std::int64_t width) override {
    const auto columns = static_cast<std::size_t>(width);
    launch(queue_, add_squares_kernel, rows.capacity * parts_in(columns) * kWarp, reinterpret_cast<std::uint64_t*>(sum),
           static_cast<const float*>(rows.values), rows.count, columns);
  }

  void add_checksum(std::uint64_t* sum, const void* data, std::size_t bytes) override {
    launch(queue_, add_checksum_kernel, (bytes + 7) / 8, sum, static_cast<const std::uint32_t*>(data), bytes);
  }

 private:
  Queue queue_;
};

}  // namespace

std::unique_ptr<DenseKernels> make_dense_kernels(const Queue& queue) { return std::make_unique<Dense>(queue); }

}  // namespace lockstep::gpu
