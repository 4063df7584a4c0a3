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

// A warp takes a block, and each of its threads eight neighbouring elements, which fill whole words.
constexpr std::size_t kInAThread = kNarrowBlock / kWarp;

__device__ float peak_in_warp(const float (&values)[kInAThread]) {
  std::int32_t peak = 0;
  for (const float value : values) peak = std::max(peak, scalar::magnitude_of(value));
  for (unsigned half = kWarp / 2; half > 0; half /= 2)
    peak = std::max(peak, __shfl_sync(kWholeWarp, peak, static_cast<int>(lane_index() ^ half)));
  return scalar::from_magnitude(peak);
}

template <class Narrow>
__global__ void add_narrow_kernel(NarrowBlocks into, const float* from, std::size_t count, float factor,
                                  std::uint64_t seed) {
  for (std::size_t block = warp_index(); block * kNarrowBlock < count; block += warp_count()) {
    const std::size_t first = block * kNarrowBlock + lane_index() * kInAThread;
    float values[kInAThread];
    for (std::size_t i = 0; i < kInAThread; ++i) values[i] = first + i < count ? from[first + i] : 0;
    if (!(peak_in_warp(values) * factor <= into.ranges[block])) {
      if (lane_index() == 0) into.overflows[block] = 1;
      continue;
    }
    const float scale = scalar::narrow_scale(into.ranges[block], into.format);
    const auto key = static_cast<std::uint32_t>(scramble(seed + block) + lane_index() * kInAThread);
    Narrow rounded[kInAThread];
    for (std::uint32_t i = 0; i < kInAThread; ++i) {
      rounded[i] = static_cast<Narrow>(scalar::round_stochastically(values[i] * factor * scale, key + i));
    }
    std::uint64_t words[sizeof(Narrow)];
    memcpy(words, rounded, sizeof words);
    const std::size_t first_word = first / kInAThread * sizeof(Narrow);
    for (std::size_t i = 0; i < sizeof(Narrow); ++i) into.words[first_word + i] += scalar::as_addend<Narrow>(words[i]);
  }
}

template <class Narrow>
__global__ void from_narrow_kernel(float* to, float* next_ranges, NarrowBlocks from, std::size_t blocks) {
  for (std::size_t block = warp_index(); block < blocks; block += warp_count()) {
    const std::size_t first = block * kNarrowBlock + lane_index() * kInAThread;
    const bool overflowed = from.overflows[block] != 0;
    std::uint64_t words[sizeof(Narrow)];
    for (std::size_t i = 0; i < sizeof(Narrow); ++i) {
      words[i] = scalar::side_by_side<Narrow>(from.words[first / kInAThread * sizeof(Narrow) + i]);
    }
    Narrow sums[kInAThread];
    memcpy(sums, words, sizeof words);
    const float unit = scalar::narrow_unit(from.ranges[block], from.format);
    float values[kInAThread];
    for (std::size_t i = 0; i < kInAThread; ++i) {
      to[first + i] = values[i] = overflowed ? to[first + i] : static_cast<float>(sums[i]) * unit;
    }
    const float next = scalar::next_narrow_range(from.ranges[block], peak_in_warp(values), overflowed, from.format);
    if (lane_index() == 0) next_ranges[block] = next;
  }
}

__global__ void copy_blocks_kernel(std::uint64_t* to, const std::int64_t* to_places, const std::uint64_t* from,
                                   const std::int64_t* from_places, std::size_t blocks, std::size_t words) {
  for (std::size_t i = thread_index(); i < blocks * words; i += thread_count()) {
    to[scalar::place_of(to_places, i / words) * words + i % words] =
        from[scalar::place_of(from_places, i / words) * words + i % words];
  }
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

  void add_narrow(const NarrowBlocks& into, const float* from, std::size_t count, float factor,
                  std::uint64_t seed) override {
    const std::size_t blocks = (count + kNarrowBlock - 1) / kNarrowBlock;
    with_narrow_type(into.format, [&](auto zero) {
      launch(queue_, add_narrow_kernel<decltype(zero)>, blocks * kWarp, into, from, count, factor, seed);
    });
  }

  void from_narrow(float* to, float* next_ranges, const NarrowBlocks& from, std::size_t blocks) override {
    with_narrow_type(from.format, [&](auto zero) {
      launch(queue_, from_narrow_kernel<decltype(zero)>, blocks * kWarp, to, next_ranges, from, blocks);
    });
  }

  void copy_blocks(void* to, const std::int64_t* to_places, const void* from, const std::int64_t* from_places,
                   std::size_t blocks, std::size_t bytes) override {
    const std::size_t words = bytes / sizeof(std::uint64_t);
    launch(queue_, copy_blocks_kernel, blocks * words, static_cast<std::uint64_t*>(to), to_places,
           static_cast<const std::uint64_t*>(from), from_places, blocks, words);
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
