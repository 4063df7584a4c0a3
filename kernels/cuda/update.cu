// The CUDA versions of kernels/cpu/update-inl.h.
#include <array>
#include <vector>

#include "kernels/cuda/launch.cuh"
#include "kernels/scalar.h"

namespace lockstep::gpu {
namespace {

using Lane = OneLane<float>;

constexpr std::size_t kChunk = 16 * kBlock;

struct ListedUpdate {
  UpdateTarget target;
  const float* gradient;
  std::size_t count;
  std::size_t first_chunk;
  StepScalars step;
};

// A block takes a chunk of one tensor, which it finds by bisection.
__global__ void update_kernel(const ListedUpdate* list, std::size_t length, std::size_t chunks) {
  for (std::size_t chunk = blockIdx.x; chunk < chunks; chunk += gridDim.x) {
    std::size_t low = 0;
    for (std::size_t high = length; high - low > 1;) {
      const std::size_t middle = (low + high) / 2;
      (list[middle].first_chunk <= chunk ? low : high) = middle;
    }
    const ListedUpdate own = list[low];
    const UpdateTarget& target = own.target;
    const std::size_t begin = (chunk - own.first_chunk) * kChunk;
    const std::size_t end = std::min(begin + kChunk, own.count);
    for (std::size_t i = begin + threadIdx.x; i < end; i += kBlock) {
      if (own.gradient != nullptr) {
        scalar::update_at<Lane>(target, i, own.gradient + i, own.step, 0);
      } else {
        scalar::average_at<Lane>(target.average, target.average, target.weights, i, own.step.average_share);
      }
    }
  }
}

// Adds to the row's sum for row-wise Adagrad, and returns that on every lane of the warp.
__device__ float advance_row_sum(const UpdateTarget& target, std::size_t id, const float* gradient, std::size_t width,
                                 const StepScalars& step) {
  float sum = 0;
  for (std::size_t column = lane_index(); column < width; column += kWarp) {
    sum += scalar::squared_direction<Lane>(target.weights + id * width + column, gradient + column, step);
  }
  sum = sum_into_first_lane(sum);
  if (lane_index() == 0) sum = target.second_moment[id] += sum / static_cast<float>(width);
  return __shfl_sync(kWholeWarp, sum, 0);
}

// A warp takes a row. Only its first lane reads and writes the row's `averaged_until`, so no lane sees the new value.
__global__ void update_rows_kernel(UpdateTarget target, Rows gradient, std::size_t width, StepScalars step,
                                   AverageSchedule schedule, std::int64_t updates) {
  const auto rows = static_cast<std::size_t>(*gradient.count);
  for (std::size_t row = warp_index(); row < rows; row += warp_count()) {
    const auto id = static_cast<std::size_t>(gradient.ids[row]);
    float missed_share = 0;
    if (target.average != nullptr && lane_index() == 0) {
      missed_share = schedule.share(target.averaged_until[id], updates - 1);
      target.averaged_until[id] = updates;
    }
    missed_share = __shfl_sync(kWholeWarp, missed_share, 0);
    const float* values = static_cast<const float*>(gradient.values) + row * width;
    const StepScalars own = step.optimizer == Optimizer::kRowwiseAdagrad
                                ? scalar::step_of_row(step, advance_row_sum(target, id, values, width, step))
                                : step;
    for (std::size_t column = lane_index(); column < width; column += kWarp) {
      scalar::update_at<Lane>(target, id * width + column, values + column, own, missed_share);
    }
  }
}

__global__ void read_row_averages_kernel(float* to, UpdateTarget target, std::size_t rows, std::size_t width,
                                         AverageSchedule schedule, std::int64_t updates) {
  for (std::size_t row = warp_index(); row < rows; row += warp_count()) {
    const float share = schedule.share(target.averaged_until[row], updates);
    for (std::size_t column = lane_index(); column < width; column += kWarp) {
      scalar::average_at<Lane>(to, target.average, target.weights, row * width + column, share);
    }
  }
}

class Updates final : public UpdateKernels {
 public:
  explicit Updates(Queue queue) : queue_(std::move(queue)) {}

  void update(const UpdateTarget& target, const float* gradient, std::size_t count, const UpdateRule& rule) override {
    update_all(std::array{DenseUpdate{target, gradient, count, rule}});
  }

  void update_average(float* average, const float* weights, std::size_t count, Averaging averaging) override {
    // Without a gradient, the weights are only read.
    update({.weights = const_cast<float*>(weights), .average = average}, nullptr, count, {.averaging = averaging});
  }

  void update_all(std::span<const DenseUpdate> updates) override {
    list_.clear();
    std::size_t chunks = 0;
    for (const DenseUpdate& each : updates) {
      list_.push_back({each.target, each.gradient, each.count, chunks, StepScalars{each.rule}});
      chunks += (each.count + kChunk - 1) / kChunk;
    }
    // CUDA has read pageable memory by the time that the call returns, so the next call may overwrite the list.
    auto* const list = list_on_card_.reserve<ListedUpdate>(list_.size());
    copy(queue_, list, list_.data(), list_.size() * sizeof(ListedUpdate));
    launch(queue_, update_kernel, chunks * kBlock, list, list_.size(), chunks);
  }

  void update_rows(const UpdateTarget& target, const Rows& gradient, std::int64_t width,
                   const UpdateRule& rule) override {
    launch(queue_, update_rows_kernel, gradient.capacity * kWarp, target, gradient, static_cast<std::size_t>(width),
           StepScalars{rule}, AverageSchedule{rule.averaging.decay}, rule.averaging.updates);
  }

  void read_row_averages(float* to, const UpdateTarget& target, TableShape table, Averaging averaging) override {
    const auto rows = static_cast<std::size_t>(table.rows);
    launch(queue_, read_row_averages_kernel, rows * kWarp, to, target, rows, static_cast<std::size_t>(table.width),
           AverageSchedule{averaging.decay}, averaging.updates);
  }

 private:
  Queue queue_;
  std::vector<ListedUpdate> list_;
  Scratch list_on_card_{queue_};
};

}  // namespace

std::unique_ptr<UpdateKernels> make_update_kernels(const Queue& queue) { return std::make_unique<Updates>(queue); }

}  // namespace lockstep::gpu
