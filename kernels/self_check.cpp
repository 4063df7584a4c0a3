#include "kernels/self_check.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <stdexcept>

#include "base/random.h"
#include "base/text.h"
#include "kernels/mirror.h"

namespace lockstep {
namespace {

struct KernelOutput {
  const char* kernel;
  std::vector<char> bytes;
};

// Runs every kernel of one device on seeded input, which is the same for every device, and records the output.
class KernelRun {
 public:
  KernelRun(Device& device, CheckSize size) : device_(device), mirror_(device), rows_(size.rows), width_(size.width) {}

  std::vector<KernelOutput> run() && {
    try_sums();
    try_conversions();
    for (const int bits : {8, 16}) try_narrow({bits, 3});
    for (const DType type : {DType::kFloat32, DType::kInt64}) try_rows(type);
    using enum Optimizer;
    for (const Optimizer optimizer : {kSgd, kAdamW, kAdagrad, kRowwiseAdagrad}) try_updates(optimizer);
    return std::move(outputs_);
  }

 private:
  static constexpr float kInfinity = std::numeric_limits<float>::infinity();

  [[nodiscard]] std::size_t cells() const { return rows_ * width_; }
  [[nodiscard]] TableShape table(DType type) const {
    return {static_cast<std::int64_t>(rows_), static_cast<std::int64_t>(width_), type};
  }

  // One value in eight is tiny, down to the denormal.
  std::vector<float> draw(std::size_t count, double lowest = -1) {
    std::vector<float> values(count);
    for (float& value : values) {
      const int exponent = random_.below(8) == 0 ? -static_cast<int>(random_.below(150)) : 0;
      value = static_cast<float>(std::ldexp(lowest + (1 - lowest) * random_.unit(), exponent));
    }
    return values;
  }

  // Random elements of any type. Two of these floats are finite when read as a double too.
  void* elements(std::size_t count, DType type) { return mirror_.upload(draw(count * size_of(type) / sizeof(float))); }

  std::int64_t* integers(std::size_t count, std::int64_t bound) {
    std::vector<std::int64_t> values(count);
    for (std::int64_t& value : values) value = random_.below(1 + random_.below(bound));  // Skewed, as ids are.
    return mirror_.upload(values);
  }

  // Every other row from the last down. The arrays have spare capacity, which a kernel must not read as rows.
  Rows some_rows(DType type) {
    std::vector<std::int64_t> ids(rows_);
    const std::size_t count = (rows_ + 1) / 2;
    for (std::size_t i = 0; i < count; ++i) ids[i] = static_cast<std::int64_t>(rows_ - 1 - 2 * i);
    return {mirror_.upload(ids), elements(cells(), type), mirror_.upload(std::vector{static_cast<std::int64_t>(count)}),
            rows_};
  }

  void record(const char* kernel, const void* data, std::size_t bytes) {
    outputs_.push_back({kernel, mirror_.download(static_cast<const char*>(data), bytes)});
  }

  // Records the rows sorted by id, since devices may order them differently.
  void record(const char* kernel, const Rows& rows, DType type) {
    const std::size_t count = std::min(static_cast<std::size_t>(mirror_.download(rows.count, 1)[0]), rows.capacity);
    const std::size_t row_bytes = table(type).row_bytes();
    const auto ids = mirror_.download(rows.ids, count);
    const auto values = mirror_.download(static_cast<const char*>(rows.values), count * row_bytes);
    std::vector<std::size_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](std::size_t row) { return ids[row]; });
    std::vector<char>& bytes = outputs_.emplace_back(KernelOutput{kernel}).bytes;
    for (const std::size_t row : order) {
      std::copy_n(reinterpret_cast<const char*>(&ids[row]), sizeof ids[row], std::back_inserter(bytes));
      std::copy_n(values.data() + row * row_bytes, row_bytes, std::back_inserter(bytes));
    }
  }

  void record(const char* kernel, const UpdateTarget& target) {
    for (const float* part : {target.weights, target.first_moment, target.second_moment, target.average}) {
      if (part != nullptr) record(kernel, part, cells() * sizeof(float));
    }
    record(kernel, target.averaged_until, rows_ * sizeof(std::int64_t));
  }

  void try_sums() {
    DenseKernels& dense = device_.dense();
    for (const DType type : {DType::kFloat32, DType::kFloat64, DType::kInt64}) {
      void* into = elements(cells(), type);
      dense.add(into, elements(cells(), type), cells(), type);
      record("add", into, cells() * size_of(type));
    }
    const float* values = mirror_.upload(draw(cells()));
    auto* squares = mirror_.zeros<SquareSum>(1);
    dense.add_squares(squares, values, cells());
    record("add_squares", squares, sizeof *squares);
    dense.add_row_squares(squares, some_rows(DType::kFloat32), static_cast<std::int64_t>(width_));
    record("add_row_squares", squares, sizeof *squares);
    auto* checksum = mirror_.zeros<std::uint64_t>(1);
    dense.add_checksum(checksum, values + 1, (cells() - 1) * sizeof(float));
    dense.add_checksum(checksum, values, 3);
    record("add_checksum", checksum, sizeof *checksum);
  }

  void try_conversions() {
    DenseKernels& dense = device_.dense();
    std::vector<float> drawn = draw(cells());
    drawn.front() = 1e30F;
    drawn.back() = -kInfinity;
    const float* values = mirror_.upload(drawn);
    auto* halves = mirror_.zeros<Bfloat16>(cells());
    float* floats = mirror_.upload(draw(cells()));
    dense.to_bfloat16(halves, values, cells());
    record("to_bfloat16", halves, cells() * sizeof *halves);
    dense.add_bfloat16(floats, halves, cells());
    record("add_bfloat16", floats, cells() * sizeof *floats);
    dense.from_bfloat16(floats, halves, cells());
    record("from_bfloat16", floats, cells() * sizeof *floats);

    std::int64_t* fixed = integers(cells(), std::int64_t{1} << 60);
    auto* faults = mirror_.zeros<std::uint32_t>(1);
    for (const int exponent : {22, 58}) dense.add_fixed_point(fixed, values, cells(), {exponent, 60}, faults);
    record("add_fixed_point", fixed, cells() * sizeof *fixed);
    record("add_fixed_point", faults, sizeof *faults);
    dense.from_fixed_point(floats, fixed, cells(), 40);
    record("from_fixed_point", floats, cells() * sizeof *floats);
  }

  // Values come close to 1, so about half of the blocks overflow.
  void try_narrow(NarrowFormat format) {
    DenseKernels& dense = device_.dense();
    const std::size_t blocks = (cells() + kNarrowBlock - 1) / kNarrowBlock;
    const std::size_t count = blocks * kNarrowBlock;
    const NarrowBlocks sums{format, mirror_.zeros<std::uint64_t>(count * format.bits / 64),
                            mirror_.zeros<std::uint16_t>(blocks), mirror_.upload(draw(blocks, 0))};
    for (const std::uint64_t seed : {1, 2}) dense.add_narrow(sums, mirror_.upload(draw(cells())), cells(), 0.5, seed);
    record("add_narrow", sums.words, count * format.bits / 8);
    float* const floats = mirror_.upload(draw(count));
    auto* const ranges = mirror_.zeros<float>(blocks);
    dense.from_narrow(floats, ranges, sums, blocks);
    record("from_narrow", floats, count * sizeof *floats);
    record("from_narrow", ranges, blocks * sizeof *ranges);
    auto* const gathered = mirror_.zeros<float>(count);
    const std::int64_t* const places = integers(blocks, static_cast<std::int64_t>(blocks));
    dense.copy_blocks(gathered, nullptr, floats, places, blocks, kNarrowBlock * sizeof *floats);
    record("copy_blocks", gathered, count * sizeof *gathered);
  }

  void try_rows(DType type) {
    RowKernels& kernels = device_.rows();
    const TableShape shape = table(type);
    const auto merger = kernels.make_merger(shape);
    for (const int pieces : {1, 0, 3}) {
      merger->clear();
      for (int piece = 0; piece < pieces; ++piece) {
        const std::int64_t* ids = integers(rows_, shape.rows);
        merger->add(ids, elements(cells(), type), rows_);
      }
      record("the row merger", merger->finish(), type);
    }
    if (type == DType::kInt64) {  // Padding must add nothing. Not floats: it would change the sign of a zero.
      const auto padding = kernels.make_merger(shape);
      const std::int64_t* ids = integers(rows_, shape.rows);
      padding->add(ids, elements(cells(), type), rows_);
      const Rows padded = padding->finish_padded();
      merger->clear();
      merger->add(padded.ids, padded.values, padded.capacity);
      record("the row merger's padding", merger->finish(), type);
    }

    const Rows rows = some_rows(type);
    auto* ids = mirror_.zeros<std::int64_t>(rows_);
    void* values = elements(cells(), type);
    for (const OwnerHash owners : {OwnerHash{4}, OwnerHash{300, 7}}) {
      auto* counts = integers(static_cast<std::size_t>(owners.count), 9);
      kernels.count_by_owner(counts, rows, owners);
      record("count_by_owner", counts, static_cast<std::size_t>(owners.count) * sizeof *counts);
      kernels.group_by_owner(ids, values, rows, shape, owners);
      record("group_by_owner", ids, rows_ * sizeof *ids);
      record("group_by_owner", values, rows_ * shape.row_bytes());
    }

    void* dense = elements(cells() + rows_, type);
    auto* count = mirror_.zeros<std::int64_t>(1);
    kernels.to_dense(dense, rows, shape);
    record("to_dense", dense, (cells() + rows_) * size_of(type));
    kernels.from_dense(ids, values, count, dense, shape);
    record("from_dense", {ids, values, count, rows_}, type);
  }

  // Cuts an update into ever longer pieces, the first empty, each with its own rule. Every third has no gradient.
  [[nodiscard]] std::vector<DenseUpdate> in_pieces(const UpdateTarget& whole, const float* gradient,
                                                   UpdateRule rule) const {
    std::vector<DenseUpdate> pieces;
    for (std::size_t at = 0, count = 0; at < cells(); at += count, count = std::min(3 * count + 1, cells() - at)) {
      const auto part = [&](float* all) { return all != nullptr ? all + at : nullptr; };
      const UpdateTarget target{part(whole.weights), part(whole.first_moment), part(whole.second_moment),
                                part(whole.average)};
      pieces.push_back({target, ++rule.step % 3 == 0 ? nullptr : gradient + at, count, rule});
    }
    return pieces;
  }

  void try_updates(Optimizer optimizer) {
    UpdateKernels& kernels = device_.updates();
    const UpdateRule rule{optimizer, 0.7, 0.03, 0.01, 0.9, 0.999, 1e-8, 3, {.decay = 0.9, .updates = 100}};
    const UpdateTarget target{
        .weights = mirror_.upload(draw(cells())),
        .first_moment = optimizer >= Optimizer::kAdagrad ? nullptr : mirror_.upload(draw(cells())),
        .second_moment = has_second_moment(optimizer) ? mirror_.upload(draw(cells(), 0)) : nullptr,
        .average = mirror_.upload(draw(cells())),
        .averaged_until = integers(rows_, rule.averaging.updates)};
    float* floats = mirror_.upload(draw(cells()));
    kernels.update(target, floats, cells(), rule);
    record("update", target);
    kernels.update_average(target.average, target.weights, cells(), rule.averaging);
    record("update_average", target.average, cells() * sizeof(float));
    kernels.update_all(in_pieces(target, floats, rule));
    record("update_all", target);
    kernels.update_rows(target, some_rows(DType::kFloat32), static_cast<std::int64_t>(width_), rule);
    record("update_rows", target);
    kernels.read_row_averages(floats, target, table(DType::kFloat32), rule.averaging);
    record("read_row_averages", floats, cells() * sizeof(float));
  }

  Device& device_;
  Mirror mirror_;
  std::size_t rows_;
  std::size_t width_;
  Random random_{1};
  std::vector<KernelOutput> outputs_;
};

}  // namespace

void check_against_cpu(Device& device, CheckSize size) {
  const std::vector<KernelOutput> expected = KernelRun{*make_cpu_device(), size}.run();
  const std::vector<KernelOutput> actual = KernelRun{device, size}.run();
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (actual[i].bytes == expected[i].bytes) continue;
    const auto at = std::ranges::mismatch(actual[i].bytes, expected[i].bytes).in1 - actual[i].bytes.begin();
    throw std::runtime_error{text("on ", device.name(), ", ", expected[i].kernel,
                                  " differs from the CPU's result, first at byte ", at,
                                  ". Try another card or --device cpu. If every card fails, report it as a bug, with "
                                  "the output of the gpu-check preset.")};
  }
}

}  // namespace lockstep
