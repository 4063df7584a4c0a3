#pragma once

#include "python/src/fit/python_task.h"

namespace lockstep {

// A script whose loss is a `lockstep.BatchLoss`. Its loss() is that of one chunk by itself, for checks.
class PythonBatchTask final : public PythonTask, public BatchWideLoss {
 public:
  PythonBatchTask(pybind11::handle task, const std::shared_ptr<LoaderPool>& pool)
      : PythonTask(task, pool), width_(task.attr("shared_width").cast<std::int64_t>()) {}

  [[nodiscard]] std::int64_t shared_width() const override { return width_; }

  Emitted emit(const Batch& batch) override {
    const auto rows = call_python([&] { return task_.attr("emit")(*PythonDataset::packed(batch)).cast<at::Tensor>(); });
    return {rows, rows};
  }

  Loss block_loss(const at::Tensor& own, const at::Tensor& all_shared, std::int64_t first) override {
    return call_python([&] { return loss_from(task_.attr("block_loss")(own, all_shared, first)); });
  }

 private:
  std::int64_t width_;
};

}  // namespace lockstep
