// The CUDA twins of kernels/cpu/update-inl.h.
#include "kernels/cuda/launch.cuh"
#include "kernels/scalar.h"

namespace lockstep::gpu {
namespace {

using Lane = OneLane<float>;

__global__ void update_kernel(UpdateTarget target, const float* gradient, std::size_t count, StepScalars step) {
  for (std::size_t i = thread_index(); i < count; i += thread_count()) {
    scalar::update_at<Lane>(target, i, gradient + i, step, 0);
  }
}

__global__ void update_average_kernel(float* average, const float* weights, std::size_t count, float share) {
  for (std::size_t i = thread_index(); i < count; i += thread_count()) {
    scalar::average_at<Lane>(average, average, weights, i, share);
  }
}

// A warp takes a row. Its first lane alone reads and writes the row's stamp, so the others cannot see the new one.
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
    for (std::size_t column = lane_index(); column < width; column += kWarp) {
      scalar::update_at<Lane>(target, id * width + column, values + column, step, missed_share);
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
    launch(queue_, update_kernel, count, target, gradient, count, StepScalars{rule});
  }

  void update_average(float* average, const float* weights, std::size_t count, Averaging averaging) override {
    launch(queue_, update_average_kernel, count, average, weights, count, share_of_last_update(averaging));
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
};

}  // namespace

std::unique_ptr<UpdateKernels> make_update_kernels(const Queue& queue) { return std::make_unique<Updates>(queue); }

}  // namespace lockstep::gpu
