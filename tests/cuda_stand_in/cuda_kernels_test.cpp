#include <gmock/gmock.h>

#include <array>

#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/self_check.h"

namespace lockstep {
namespace {

// The stand-in's grids have at most 8,192 threads, so the default size makes them stride.
TEST(CudaOnTheStandIn, EveryKernelMatchesTheCpu) {
  for (const CheckSize size : {CheckSize{}, CheckSize{1, 1}, CheckSize{5, 2100}, CheckSize{700, 2}}) {
    EXPECT_NO_THROW(check_against_cpu(*make_cuda_device(0), size)) << size.rows << " x " << size.width;
  }
}

TEST(CudaOnTheStandIn, AnyNumberOfTensorsIsUpdatedInOneLaunch) {
  for (const std::size_t tensors : {10, 300}) {
    std::vector<float> weights(tensors, 1);
    std::vector<DenseUpdate> updates;
    updates.reserve(tensors);
    for (float& weight : weights) updates.push_back({{.weights = &weight}, &weight, 1, {.learning_rate = 0.25}});
    const int before = cuda_stand_in::grids_run();
    make_cuda_device(0)->updates().update_all(updates);
    EXPECT_EQ(cuda_stand_in::grids_run() - before, 1);
    EXPECT_THAT(weights, testing::Each(0.75F));
  }
}

// An aborted transfer leaves any ids in its buffer.
TEST(CudaOnTheStandIn, AMergeOfStaleIdsStaysWithinItsResult) {
  const auto card = make_cuda_device(0);
  const auto merger = card->rows().make_merger({.rows = 2, .width = 1});
  const std::array<std::int64_t, 5> ids{8, 16, -8, 1, 32};
  const std::array<float, 5> values{};
  merger->add(ids.data(), values.data(), ids.size());
  const Rows merged = merger->finish();
  EXPECT_EQ(merged.capacity, 2);
  EXPECT_EQ(*merged.count, 2);
}

TEST(CudaOnTheStandIn, DescribesTheGpu) {
  const std::vector<GpuInfo> gpus = visible_gpus();
  ASSERT_EQ(gpus.size(), 3);
  EXPECT_EQ(gpus[0].name, "CUDA stand-in");
  EXPECT_EQ(gpus[0].uuid, "GPU-e0e1e2e3-e4e5-e6e7-e8e9-eaebecedeeef");
  EXPECT_EQ(gpus[0].pci_bus_id, "0000:01:00.0");
}

TEST(CudaOnTheStandIn, FailuresAreThrown) {
  EXPECT_THAT([] { make_cuda_device(3); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("CUDA could not select the card")));
  EXPECT_THROW((void)make_cuda_device(0)->allocate(std::size_t{1} << 40), std::bad_alloc);
}

void divergent_kernel() {
  if (threadIdx.x != 3) __shfl_sync(gpu::kWholeWarp, 1, 0);
}

TEST(CudaStandIn, RejectsAShuffleThatALaneMisses) {
  EXPECT_THAT([] { gpu::launch(gpu::Queue{0, nullptr}, divergent_kernel, 1); },
              testing::ThrowsMessage<std::runtime_error>(testing::HasSubstr("stuck at a barrier")));
}

}  // namespace
}  // namespace lockstep
