// Implements the trainer's interfaces by calling lockstep/_fit_task.py. The trainer runs without the GIL.
#pragma once

#include <pybind11/functional.h>
#include <torch/csrc/autograd/python_variable.h>

#include "python/src/fit/python_dataset.h"
#include "python/src/fit/python_state.h"
#include "worker/trainer/run_observer.h"
#include "worker/trainer/script.h"

namespace lockstep {

// Construct it with the GIL. It only borrows `task`, so its destructor does not need the GIL.
class PythonTask : public Task, public SampleLoss, public UpdaterSource, public RunObserver, public Script {
 public:
  PythonTask(pybind11::handle task, const std::shared_ptr<LoaderPool>& pool)
      : task_(task),
        train_(task.attr("train_data"), pool),
        state_(task.attr("state")),
        least_micro_batch_(task.attr("least_micro_batch").cast<std::int64_t>()),
        skipped_samples_(task.attr("skipped_samples").cast<std::int64_t>()),
        watches_progress_(task.attr("watches_progress").cast<bool>()) {
    for (const auto& [name, data] : pybind11::dict{task.attr("eval_sets")}) {
      eval_.emplace_back(name.cast<std::string>(), PythonDataset{data, pool});
    }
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
      tensors.tables = task_.attr("native_tables").cast<std::vector<Table*>>();
      return tensors;
    });
  }

  void set_training(bool training) override {
    call_python([&] { task_.attr("model").attr("set_training")(training); });
  }

  [[nodiscard]] const Dataset& train_data() const override { return train_; }
  [[nodiscard]] const Dataset* eval_data() const override { return eval_.empty() ? nullptr : &eval_.front().second; }
  [[nodiscard]] std::vector<EvaluationSet> evaluation_sets() const override {
    std::vector<EvaluationSet> sets;
    sets.reserve(eval_.size());
    for (const auto& [name, data] : eval_) sets.push_back({name, &data});
    return sets;
  }
  [[nodiscard]] std::int64_t least_micro_batch() const override { return least_micro_batch_; }
  [[nodiscard]] std::int64_t skipped_samples() const override { return skipped_samples_; }

  Loss loss(const Batch& batch) override {
    return call_python([&] { return loss_from(task_.attr("loss")(*PythonDataset::packed(batch))); });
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
      for (const auto& [name, tally] : pybind11::dict{task_.attr("evaluate")(*PythonDataset::packed(batch))}) {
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

  void before_steps(std::int64_t step, std::int64_t last_step, int workers) override {
    call_python([&] { task_.attr("before_steps")(step, last_step, workers); });
  }

  bool after_step(StepRecord& record) override {
    if (optimizer_) optimizer_->throw_if_failed();
    return call_python([&] {
      const pybind11::tuple answer =
          task_.attr("after_step")(show_gradients_, record.step, record.epoch, record.loss, record.lr, record.samples,
                                   record.skipped, record.grad_norm, record.scalars);
      record.scalars = answer[1].cast<std::map<std::string, double>>();
      return answer[0].cast<bool>();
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

  [[nodiscard]] bool stop_is_for_good() const override { return get<bool>("stop_is_for_good"); }

  [[nodiscard]] std::int64_t uncounted_bytes() const override { return get<std::int64_t>("uncounted_bytes"); }
  [[nodiscard]] std::vector<std::string> unproven_buffers() const override {
    return get<std::vector<std::string>>("unproven_buffers");
  }
  [[nodiscard]] std::string code() const override { return get<std::string>("code"); }
  void show_gradients_with(std::function<void()> show) override { show_gradients_ = std::move(show); }
  VaryingState& own_state() override { return state_; }
  std::vector<at::Tensor> inspect() override { return call<std::vector<at::Tensor>>("inspect"); }
  std::string switches() override { return call<std::string>("switches"); }
  at::Tensor take_weight_on_device() override { return std::exchange(weight_on_device_, {}); }
  std::vector<LossPart> take_loss_parts() override { return std::exchange(loss_parts_, {}); }
  std::string take_gathered() override { return call<std::string>("take_gathered"); }

  std::map<std::string, double> measure_gathered(const std::vector<std::string>& in_order) override {
    return call_python([&] {
      pybind11::list parts;
      for (const std::string& part : in_order) parts.append(pybind11::bytes{part});
      return task_.attr("measure_gathered")(parts).cast<std::map<std::string, double>>();
    });
  }

 protected:
  Loss loss_from(const pybind11::tuple& loss) {
    const bool on_device = THPVariable_Check(loss[1].ptr());
    weight_on_device_ = on_device ? loss[1].cast<at::Tensor>() : at::Tensor{};
    loss_parts_.clear();
    for (const pybind11::handle each : loss[2]) {
      const auto part = each.cast<pybind11::tuple>();
      loss_parts_.push_back({part[0].cast<std::string>(), part[1].cast<at::Tensor>(), part[2].cast<at::Tensor>()});
    }
    return {loss[0].cast<at::Tensor>(), on_device ? 0 : loss[1].cast<double>()};
  }

  pybind11::handle task_;

 private:
  template <class T>
  T get(const char* attribute) const {
    return call_python([&] { return task_.attr(attribute).template cast<T>(); });
  }

  template <class T>
  T call(const char* method) const {
    return call_python([&] { return task_.attr(method)().template cast<T>(); });
  }

  PythonDataset train_;
  PythonState state_;
  std::vector<std::pair<std::string, PythonDataset>> eval_;
  std::optional<PythonOptimizer> optimizer_;
  std::int64_t least_micro_batch_;
  std::int64_t skipped_samples_;
  bool watches_progress_;
  at::Tensor weight_on_device_;
  std::vector<LossPart> loss_parts_;
  std::function<void()> show_gradients_;
};

}  // namespace lockstep
