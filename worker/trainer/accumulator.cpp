#include "worker/trainer/accumulator.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

namespace lockstep {
namespace {

class FloatAccumulator final : public Accumulator {
 public:
  explicit FloatAccumulator(Device& device) : device_(device) {}

  [[nodiscard]] DType type() const override { return DType::kFloat32; }
  double begin_attempt(std::size_t /*micro_batches*/, double /*divisor*/) override { return 1; }

  void add(void* sums, const float* values, std::size_t count) override {
    device_.dense().add(sums, values, count, DType::kFloat32);
  }
  void add_gradient(void* sums, const float* values, std::size_t count) override { add(sums, values, count); }
  void add_rows(RowMerger& sums, TableShape /*table*/, const std::int64_t* ids, const float* values,
                std::size_t count) override {
    sums.add(ids, values, count);
  }

  const float* totals(const void* sums, std::size_t /*count*/, Buffer& /*scratch*/) override {
    return static_cast<const float*>(sums);
  }

 private:
  Device& device_;
};

// Each micro-batch's gradient is rounded to 64-bit integers, whose sum is the same in any order. The scale coarsens
// only when a single micro-batch overflows it, so the scale does not depend on the number of workers either.
class FixedPointAccumulator final : public Accumulator {
 public:
  FixedPointAccumulator(Device& device, Counters& counters)
      : device_(device), exponent_(counters.fixed_point_exponent), faults_(device.allocate(sizeof(std::uint32_t))) {}

  [[nodiscard]] DType type() const override { return DType::kInt64; }

  // Bounds each addend so that the sum cannot overflow, even if a parameter gets several gradients per micro-batch.
  double begin_attempt(std::size_t micro_batches, double divisor) override {
    constexpr int kBitsLessHeadroom = 56;
    format_ = {static_cast<int>(exponent_), kBitsLessHeadroom - static_cast<int>(std::bit_width(micro_batches))};
    gain_ = std::ilogb(divisor);
    device_.zero(faults_.data(), sizeof(std::uint32_t));
    return std::ldexp(1.0, gain_);
  }

  void add(void* sums, const float* values, std::size_t count) override { add_in(format_, sums, values, count); }

  void add_gradient(void* sums, const float* values, std::size_t count) override {
    add_in({format_.exponent + gain_, format_.magnitude_bits}, sums, values, count);
  }

  // Repeated ids of one micro-batch are first summed as floats, in a fixed order, so each row gets just one addend.
  void add_rows(RowMerger& sums, TableShape table, const std::int64_t* ids, const float* values,
                std::size_t count) override {
    std::unique_ptr<RowMerger>& repeats = repeat_mergers_[{table.rows, table.width}];
    if (!repeats) repeats = device_.rows().make_merger({table.rows, table.width, DType::kFloat32});
    repeats->clear();
    repeats->add(ids, values, count);
    const Rows rows = repeats->finish_padded();

    reserve(rounded_rows_, rows.capacity * table.row_bytes(), device_);
    device_.zero(rounded_rows_.data(), rows.capacity * table.row_bytes());
    add_gradient(rounded_rows_.data(), static_cast<const float*>(rows.values), rows.capacity * table.width);
    sums.add(rows.ids, rounded_rows_.data(), rows.capacity);
  }

  const float* totals(const void* sums, std::size_t count, Buffer& scratch) override {
    reserve(scratch, count * sizeof(float), device_);
    device_.dense().from_fixed_point(scratch.as<float>(), static_cast<const std::int64_t*>(sums), count,
                                     format_.exponent);
    return scratch.as<float>();
  }

  void report_faults(std::int64_t* word) override { device_.copy(word, faults_.data(), sizeof(std::uint32_t)); }

  void widen() override { exponent_ -= 8; }

  // Moves back towards the finest scale, so that one spike does not cost the rest of the run its precision.
  void end_step() override {
    constexpr std::int64_t kCoarsestKept = 20;
    exponent_ = std::clamp(exponent_ + 1, kCoarsestKept, Counters::kFinestFixedPoint);
  }

 private:
  void add_in(FixedPoint format, void* sums, const float* values, std::size_t count) {
    device_.dense().add_fixed_point(static_cast<std::int64_t*>(sums), values, count, format,
                                    faults_.as<std::uint32_t>());
  }

  Device& device_;
  std::int64_t& exponent_;
  FixedPoint format_;
  int gain_ = 0;
  Buffer faults_;
  Buffer rounded_rows_;
  std::map<std::pair<std::int64_t, std::int64_t>, std::unique_ptr<RowMerger>> repeat_mergers_;  // By table shape.
};

}  // namespace

std::unique_ptr<Accumulator> make_float_accumulator(Device& device) {
  return std::make_unique<FloatAccumulator>(device);
}

std::unique_ptr<Accumulator> make_fixed_point_accumulator(Device& device, Counters& counters) {
  return std::make_unique<FixedPointAccumulator>(device, counters);
}

}  // namespace lockstep
