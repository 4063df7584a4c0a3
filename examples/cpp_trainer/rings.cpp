// Learns whether a point lies inside a circle. Run: mpirun -np 2 rings --epochs 5 --hidden 64
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/tensor.h>
#include <lockstep/trainer.h>
#include <torch/nn/modules/linear.h>

#include <array>

namespace {

// Each point follows from its index. A real data set would read a file here.
class Points final : public lockstep::Dataset {
 public:
  Points(std::int64_t first, std::int64_t count) : first_(first), count_(count) {}

  [[nodiscard]] std::int64_t size() const override { return count_; }

  [[nodiscard]] lockstep::Batch load(std::span<const lockstep::Sample> samples) const override {
    std::vector<float> coordinates;
    for (const lockstep::Sample& sample : samples) {
      lockstep::Random random{static_cast<std::uint64_t>(first_ + sample.index)};
      for (int axis = 0; axis < 2; ++axis) coordinates.push_back(static_cast<float>(2 * random.unit() - 1));
    }
    const at::Tensor points = at::tensor(coordinates).view({-1, 2});
    return {.tensors = {points, points.square().sum(1).lt(0.6).to(at::kLong)}};
  }

 private:
  std::int64_t first_;
  std::int64_t count_;
};

class Rings final : public lockstep::Task, public lockstep::SampleLoss {
 public:
  Rings(std::int64_t hidden, c10::Device device)
      : first_(model_.register_module("first", torch::nn::Linear{2, hidden})),
        second_(model_.register_module("second", torch::nn::Linear{hidden, 2})) {
    model_.to(device);
  }

  lockstep::ModelTensors tensors() override { return lockstep::tensors_of(model_); }
  void set_training(bool training) override { model_.train(training); }
  [[nodiscard]] const lockstep::Dataset& train_data() const override { return train_; }
  [[nodiscard]] const lockstep::Dataset* eval_data() const override { return &eval_; }

  lockstep::Loss loss(const lockstep::Batch& batch) override {
    const at::Tensor& labels = batch.tensors[1];
    return {.sum = at::cross_entropy_loss(logits(batch), labels, {}, at::Reduction::Sum),
            .weight = static_cast<double>(labels.numel())};
  }

  lockstep::Tallies evaluate(const lockstep::Batch& batch) override {
    const at::Tensor right = logits(batch).argmax(1).eq(batch.tensors[1]);
    return {{"accuracy", {.sum = right.sum().item<double>(), .weight = static_cast<double>(right.numel())}}};
  }

 private:
  at::Tensor logits(const lockstep::Batch& batch) { return second_(first_(batch.tensors[0]).relu()); }

  torch::nn::Module model_;
  torch::nn::Linear first_;
  torch::nn::Linear second_;
  Points train_{0, 20'000};
  Points eval_{20'000, 2'000};
};

std::unique_ptr<lockstep::Task> make_rings(const lockstep::Settings& settings, c10::Device device,
                                           lockstep::Log& /*log*/) {
  return std::make_unique<Rings>(settings.option<std::int64_t>("hidden"), device);
}

}  // namespace

int main(int argc, char** argv) {
  const lockstep::ModelInfo info{.name = "rings",
                                 .summary = "tells the inside of a circle from the outside",
                                 .defaults = {.epochs = 2, .lr = 0.03},
                                 .options = {{"hidden", "The width of the hidden layer", std::int64_t{32}, 1}}};
  return lockstep::run_worker(argc, argv, std::array{lockstep::ModelEntry{info, make_rings}});
}
