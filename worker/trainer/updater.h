// What turns a step's gradients into new weights.
#pragma once

#include "kernels/device.h"
#include "worker/settings/settings.h"
#include "worker/trainer/model.h"

namespace lockstep {

struct Update {
  std::vector<const float*> dense;  // By dense parameter, in its layout; null if no rank gave it a gradient.
  std::vector<const Rows*> tables;  // Likewise.
  double gradient_scale = 1;
  double learning_rate = 0;
  std::int64_t number = 0;  // From 1.
};

class Updater {
 public:
  virtual ~Updater() = default;

  virtual void register_in(Registry& registry) = 0;
  virtual void apply(const Update& update) = 0;
  [[nodiscard]] virtual double learning_rate(double scheduled) const { return scheduled; }  // Of the next update.

  // The moving average of each trained parameter after `updates` updates; empty if none is kept.
  virtual std::vector<std::pair<at::Tensor, at::Tensor>> averages(std::int64_t updates) = 0;
  virtual void restart_averages() = 0;  // From the present weights.

  [[nodiscard]] virtual std::vector<std::string> never_updated() const = 0;
};

// SGD, AdamW or Adagrad, by our own kernels.
std::unique_ptr<Updater> make_fused_updater(const Settings& settings, const Model& model, Device& device);

// A task that derives from this too may bring its own optimizer.
class UpdaterSource {
 public:
  virtual ~UpdaterSource() = default;

  virtual std::unique_ptr<Updater> make_updater(const Settings& settings, const Model& model, Device& device) = 0;
};

std::unique_ptr<Updater> make_updater_for(Task& task, const Settings& settings, const Model& model, Device& device);

// While it lives, the model computes with its averaged weights. The raw ones are set aside, not written to.
class AveragedWeights {
 public:
  AveragedWeights(Updater& updater, std::int64_t updates) : swaps_(updater.averages(updates)) { swap(); }
  AveragedWeights(const AveragedWeights&) = delete;
  AveragedWeights& operator=(const AveragedWeights&) = delete;
  ~AveragedWeights() { swap(); }

 private:
  void swap() {
    for (auto& [parameter, other] : swaps_) {
      at::Tensor present = parameter.variable_data();
      parameter.set_data(other);
      other = std::move(present);
    }
  }

  std::vector<std::pair<at::Tensor, at::Tensor>> swaps_;
};

}  // namespace lockstep
