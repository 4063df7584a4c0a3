// The trainer's interfaces, passed on to the objects of lockstep/_fit_task.py. The trainer runs without the GIL.
#pragma once

#include <torch/csrc/utils/pybind.h>

#include <exception>

#include "base/text.h"
#include "python/src/fit/call_python.h"
#include "python/src/fit/loader_pool.h"
#include "python/src/fit/own_updater.h"
#include "worker/job/run_observer.h"

namespace lockstep {

class PythonDataset final : public Dataset {
 public:
  PythonDataset(pybind11::handle data, std::shared_ptr<LoaderPool> pool)
      : pool_(std::move(pool)),
        source_(data.attr("source").cast<std::int64_t>()),
        size_(data.attr("size").cast<std::int64_t>()),
        fingerprint_(data.attr("fingerprint").cast<std::uint64_t>()),
        indices_(data.attr("indices").cast<std::optional<at::Tensor>>()),
        costs_(data.attr("costs").cast<std::optional<at::Tensor>>()) {}

  [[nodiscard]] std::int64_t size() const override { return size_; }
  [[nodiscard]] std::uint64_t fingerprint() const override { return fingerprint_; }
  [[nodiscard]] std::string describe(std::int64_t index) const override { return Dataset::describe(users(index)); }

  [[nodiscard]] double cost(std::int64_t index) const override {
    return costs_ ? costs_->const_data_ptr<double>()[users(index)] : 1;
  }

  // The last tensor is the pickled structure that holds the others.
  [[nodiscard]] Batch load(std::span<const Sample> samples) const override {
    std::vector<Sample> wanted{samples.begin(), samples.end()};
    for (Sample& sample : wanted) sample.index = users(sample.index);
    Batch batch{pool_->load(source_, wanted)};
    batch.on_host = {batch.tensors.back()};
    batch.tensors.pop_back();
    return batch;
  }

 private:
  [[nodiscard]] std::int64_t users(std::int64_t index) const {
    return indices_ ? indices_->const_data_ptr<std::int64_t>()[index] : index;
  }

  std::shared_ptr<LoaderPool> pool_;
  std::int64_t source_;
  std::int64_t size_;
  std::uint64_t fingerprint_;
  std::optional<at::Tensor> indices_;  // Into the user's data set, if this is a part of it.
  std::optional<at::Tensor> costs_;
};

class PythonOptimizer final : public OwnOptimizer {
 public:
  explicit PythonOptimizer(pybind11::handle optimizers) : optimizers_(optimizers) {}

  // An update cannot be voted down, so its failure waits for the ranks' next agreement.
  void step(const std::vector<GradientView>& gradients, double scale) override {
    try {
      call_python([&] {
        pybind11::list views;
        for (const auto& [parameter, values, ids] : gradients)
          views.append(pybind11::make_tuple(parameter, values, ids));
        optimizers_.attr("step")(views, scale);
      });
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  }

  void throw_if_failed() const {
    if (failure_) std::rethrow_exception(failure_);
  }

  [[nodiscard]] double learning_rate() const override {
    return call_python([&] { return optimizers_.attr("learning_rate")().cast<double>(); });
  }

  Snapshot snapshot() override {
    return call_python([&] {
      const pybind11::tuple parts = optimizers_.attr("snapshot")();
      return Snapshot{parts[0].cast<std::string>(), named(parts[1])};
    });
  }

  std::vector<NamedTensor> make_room(const std::string& outline) override {
    return call_python([&] { return named(optimizers_.attr("make_room")(outline)); });
  }

  void adopt() override {
    call_python([&] { optimizers_.attr("adopt")(); });
  }

 private:
  static std::vector<NamedTensor> named(const pybind11::dict& tensors) {
    std::vector<NamedTensor> all;
    for (const auto& [name, tensor] : tensors) all.push_back({name.cast<std::string>(), tensor.cast<at::Tensor>()});
    return all;
  }

  pybind11::handle optimizers_;
  std::exception_ptr failure_;
};

// Made with the GIL. It borrows `task`, so that it can be destroyed without.
class PythonTask final : public Task, public SampleLoss, public UpdaterSource, public RunObserver {
 public:
  PythonTask(pybind11::handle task, const std::shared_ptr<LoaderPool>& pool)
      : task_(task),
        train_(task.attr("train_data"), pool),
        least_micro_batch_(task.attr("least_micro_batch").cast<std::int64_t>()),
        watches_progress_(task.attr("watches_progress").cast<bool>()) {
    if (const pybind11::object data = task.attr("eval_data"); !data.is_none()) eval_.emplace(data, pool);
    if (const pybind11::object own = task.attr("optimizers"); !own.is_none()) optimizer_.emplace(own);
  }

  ModelTensors tensors() override {
    return call_python([&] {
      const pybind11::object model = task_.attr("model");
      ModelTensors tensors;
      for (const pybind11::handle each : model.attr("parameters")) {
        tensors.parameters.push_back({each.attr("name").cast<std::string>(), each.attr("tensor").cast<at::Tensor>(),
                                      each.attr("table").cast<bool>(), each.attr("decays").cast<bool>()});
      }
      for (const pybind11::handle each : model.attr("buffers")) {
        tensors.buffers.push_back({each.attr("name").cast<std::string>(), each.attr("tensor").cast<at::Tensor>(),
                                   each.attr("constant").cast<bool>()});
      }
      return tensors;
    });
  }

  void set_training(bool training) override {
    call_python([&] { task_.attr("model").attr("set_training")(training); });
  }

  [[nodiscard]] const Dataset& train_data() const override { return train_; }
  [[nodiscard]] const Dataset* eval_data() const override { return eval_ ? &*eval_ : nullptr; }
  [[nodiscard]] std::int64_t least_micro_batch() const override { return least_micro_batch_; }

  Loss loss(const Batch& batch) override {
    return call_python([&] {
      const pybind11::tuple loss = task_.attr("loss")(batch.tensors, structure_of(batch));
      return Loss{loss[0].cast<at::Tensor>(), loss[1].cast<double>()};
    });
  }

  // Autograd leaves an exception from Python code, such as a checkpointed forward, pending on this thread.
  void explain_failed_backward() override {
    call_python([] {
      if (PyErr_Occurred() != nullptr) throw pybind11::error_already_set{};
    });
  }

  Tallies evaluate(const Batch& batch) override {
    return call_python([&] {
      Tallies tallies;
      for (const auto& [name, tally] : pybind11::dict{task_.attr("evaluate")(batch.tensors, structure_of(batch))}) {
        const auto [sum, weight] = tally.cast<std::pair<double, double>>();
        tallies[name.cast<std::string>()] = {sum, weight};
      }
      return tallies;
    });
  }

  std::unique_ptr<Updater> make_updater(const Settings& settings, const Model& model, Device& device) override {
    return optimizer_ ? make_own_updater(*optimizer_, settings, model, device)
                      : make_fused_updater(settings, model, device);
  }

  void at_start(int rank) override {
    call_python([&] { task_.attr("at_start")(rank); });
  }

  [[nodiscard]] bool watches_progress() const override { return watches_progress_; }

  bool after_step(const StepRecord& record) override {
    if (optimizer_) optimizer_->throw_if_failed();
    return call_python([&] {
      return task_.attr("after_step")(record.step, record.epoch, record.loss, record.lr, record.samples, record.skipped)
          .cast<bool>();
    });
  }

  bool after_evaluation(std::int64_t step, const Evaluation& evaluation) override {
    return call_python([&] { return task_.attr("after_evaluation")(step, evaluation.metrics).cast<bool>(); });
  }

  void at_end(const Summary& summary, bool asked_to_stop) override {
    call_python([&] {
      task_.attr("at_end")(summary.status == RunStatus::kFinished, asked_to_stop, summary.steps, summary.workers,
                           summary.eval.value_or(Evaluation{}).metrics);
    });
  }

 private:
  static pybind11::bytes structure_of(const Batch& batch) {
    return {static_cast<const char*>(batch.on_host.front().const_data_ptr()), batch.on_host.front().nbytes()};
  }

  pybind11::handle task_;
  PythonDataset train_;
  std::optional<PythonDataset> eval_;
  std::optional<PythonOptimizer> optimizer_;
  std::int64_t least_micro_batch_;
  bool watches_progress_;
};

}  // namespace lockstep
