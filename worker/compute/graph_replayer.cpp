#include "worker/compute/graph_replayer.h"

namespace lockstep {
namespace {

constexpr int kWarmUpPasses = 3;  // cuDNN picks algorithms and libraries allocate in these, which a graph may not do.
constexpr std::size_t kMostShapes = 8;

std::vector<std::int64_t> shapes_in(const Batch& batch) {
  std::vector<std::int64_t> shapes;
  for (const at::Tensor& tensor : batch.tensors) {
    shapes.push_back(tensor.dim());
    shapes.insert(shapes.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
  return shapes;
}

}  // namespace

Loss GraphReplayer::run(const Batch& batch, const Pass& pass) {
  std::vector<std::int64_t> shapes = shapes_in(batch);
  const bool no_room = recordings_.size() >= kMostShapes && !recordings_.contains(shapes);
  if (no_room || !batch.on_host.empty()) return pass(batch);

  Recording& recording = recordings_[std::move(shapes)];
  if (!recording.graph && ++recording.passes <= kWarmUpPasses) return pass(batch);
  if (!recording.graph) {
    recording.input.tensors.clear();
    for (const at::Tensor& tensor : batch.tensors) recording.input.tensors.push_back(tensor.clone());
    recording.graph = compute_.record([&] { recording.loss = pass(recording.input); });
  }
  for (std::size_t at = 0; at < batch.tensors.size(); ++at) recording.input.tensors[at].copy_(batch.tensors[at]);
  recording.graph->replay();
  return recording.loss;
}

}  // namespace lockstep
