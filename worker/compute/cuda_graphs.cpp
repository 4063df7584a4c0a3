#include "worker/compute/cuda_graphs.h"

#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>

#include <map>

namespace lockstep {
namespace {

constexpr int kWarmUpPasses = 3;  // cuDNN picks algorithms and libraries allocate in these, which a graph may not do.
constexpr std::size_t kMostShapes = 8;

std::vector<std::int64_t> shapes_of(const Batch& batch) {
  std::vector<std::int64_t> shapes;
  for (const at::Tensor& tensor : batch.tensors) {
    shapes.push_back(tensor.dim());
    shapes.insert(shapes.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
  return shapes;
}

class CudaGraphs final : public Replayer {
 public:
  ~CudaGraphs() override { C10_CUDA_CHECK_WARN(cudaStreamSynchronize(stream_)); }

  Loss run(const Batch& batch, const Pass& pass) override {
    std::vector<std::int64_t> shapes = shapes_of(batch);
    const bool no_room = recordings_.size() >= kMostShapes && !recordings_.contains(shapes);
    if (no_room || !batch.on_host.empty()) return pass(batch);

    Recording& recording = recordings_[std::move(shapes)];
    if (!recording.graph && ++recording.passes <= kWarmUpPasses) return pass(batch);
    if (!recording.graph) record(recording, batch, pass);

    for (std::size_t at = 0; at < batch.tensors.size(); ++at) recording.input.tensors[at].copy_(batch.tensors[at]);
    recording.graph->replay();
    return recording.loss;
  }

 private:
  struct Recording {
    int passes = 0;
    std::unique_ptr<at::cuda::CUDAGraph> graph;
    Batch input;
    Loss loss;
  };

  static void record(Recording& recording, const Batch& batch, const Pass& pass) {
    recording.input.tensors.clear();
    for (const at::Tensor& tensor : batch.tensors) recording.input.tensors.push_back(tensor.clone());

    c10::cuda::CUDACachingAllocator::emptyCache();  // A graph's own pool can neither use nor free cached blocks.
    auto graph = std::make_unique<at::cuda::CUDAGraph>();
    // Thread-local, because the loader's threads go on uploading meanwhile.
    graph->capture_begin({0, 0}, cudaStreamCaptureModeThreadLocal);
    try {
      recording.loss = pass(recording.input);
    } catch (...) {
      graph->capture_end();  // The stream is unusable until its capture ends.
      throw;
    }
    graph->capture_end();
    recording.graph = std::move(graph);
  }

  c10::cuda::CUDAStream stream_ = c10::cuda::getCurrentCUDAStream();
  std::map<std::vector<std::int64_t>, Recording> recordings_;
};

}  // namespace

std::unique_ptr<Replayer> make_cuda_graphs() { return std::make_unique<CudaGraphs>(); }

}  // namespace lockstep
