#include "kernels/cuda/ctc.h"

#include <cudnn.h>

#include <array>
#include <limits>

#include "base/text.h"

namespace lockstep {
namespace {

constexpr cudnnCTCLossAlgo_t kAlgorithm = CUDNN_CTC_LOSS_ALGO_DETERMINISTIC;

void check(cudnnStatus_t status, const char* doing) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  if (status == CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED ||
      status == CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED) {
    throw std::bad_alloc{};
  }
  const std::string message = text("cuDNN failed while ", doing, ": ", cudnnGetErrorString(status));
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) throw CtcUnsupported{message};
  throw std::runtime_error{message};
}

struct Destroy {
  void operator()(cudnnTensorStruct* descriptor) const noexcept { cudnnDestroyTensorDescriptor(descriptor); }
  void operator()(cudnnCTCLossStruct* descriptor) const noexcept { cudnnDestroyCTCLossDescriptor(descriptor); }
};

template <class Descriptor>
std::unique_ptr<Descriptor, Destroy> made_by(cudnnStatus_t (*create)(Descriptor**)) {
  Descriptor* descriptor = nullptr;
  check(create(&descriptor), "making a descriptor");
  return std::unique_ptr<Descriptor, Destroy>{descriptor};
}

}  // namespace

struct CudnnCtc::Descriptors {
  std::unique_ptr<cudnnTensorStruct, Destroy> scores = made_by(cudnnCreateTensorDescriptor);
  std::unique_ptr<cudnnCTCLossStruct, Destroy> loss = made_by(cudnnCreateCTCLossDescriptor);
};

CudnnCtc::CudnnCtc(cudnnContext* borrowed_handle, const CtcShape& shape)
    : handle_(borrowed_handle), descriptors_(std::make_unique<Descriptors>()) {
  if (shape.longest_target > kLongestCudnnTarget) {
    throw CtcUnsupported{
        text("a transcript has ", shape.longest_target, " letters, and cuDNN takes ", kLongestCudnnTarget, " at most")};
  }
  if (shape.frames * shape.samples * shape.classes > std::numeric_limits<int>::max()) {
    throw CtcUnsupported{"a micro-batch has over 2^31 scores, which is more than cuDNN takes"};
  }
  const std::array sizes{static_cast<int>(shape.frames), static_cast<int>(shape.samples),
                         static_cast<int>(shape.classes)};
  const std::array strides{sizes[1] * sizes[2], sizes[2], 1};
  cudnnTensorStruct* const scores = descriptors_->scores.get();
  check(cudnnSetTensorNdDescriptor(scores, CUDNN_DATA_FLOAT, 3, sizes.data(), strides.data()),
        "describing CTC's scores");
  check(cudnnSetCTCLossDescriptor_v9(descriptors_->loss.get(), CUDNN_DATA_FLOAT, CUDNN_LOSS_NORMALIZATION_SOFTMAX,
                                     CUDNN_CTC_ZERO_OOB_GRADIENTS, kLongestCudnnTarget),
        "describing the CTC loss");
  check(
      cudnnGetCTCLossWorkspaceSize_v8(handle_, kAlgorithm, descriptors_->loss.get(), scores, scores, &workspace_bytes_),
      "sizing CTC's workspace");
}

CudnnCtc::~CudnnCtc() = default;

void CudnnCtc::enqueue(const CtcBuffers& buffers) const {
  cudnnTensorStruct* const scores = descriptors_->scores.get();
  check(cudnnCTCLoss_v8(handle_, kAlgorithm, descriptors_->loss.get(), scores, buffers.scores, buffers.targets,
                        buffers.target_lengths, buffers.input_lengths, buffers.losses, scores, buffers.gradients,
                        workspace_bytes_, buffers.workspace),
        "computing the CTC loss");
}

}  // namespace lockstep
