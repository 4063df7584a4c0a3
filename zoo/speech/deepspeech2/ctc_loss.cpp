#include "zoo/speech/deepspeech2/ctc_loss.h"

#include <ATen/Context.h>
#include <ATen/ops/ctc_loss.h>

#ifdef LOCKSTEP_WITH_CUDNN
#include <ATen/cudnn/Handle.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "kernels/cuda/ctc.h"
#endif

namespace lockstep {
namespace {

// With 64-bit targets LibTorch never chooses cuDNN by itself.
at::Tensor by_libtorch(const at::Tensor& scores, const CtcTargets& targets) {
  return at::ctc_loss(scores.log_softmax(2), targets.letters.to(scores.device(), at::kLong), targets.frames,
                      targets.lengths, /*blank=*/0, at::Reduction::None);
}

#ifdef LOCKSTEP_WITH_CUDNN
at::Tensor by_cudnn(const at::Tensor& scores, const CtcTargets& targets) {
  const c10::DeviceGuard on_its_gpu{scores.device()};
  const std::int64_t samples = scores.size(1);
  const CudnnCtc ctc{at::native::getCudnnHandle(),
                     {scores.size(0), samples, scores.size(2), std::ranges::max(targets.lengths)}};

  const at::Tensor numbers =
      at::cat({at::tensor(targets.frames).to(at::kInt), at::tensor(targets.lengths).to(at::kInt), targets.letters})
          .to(scores.device(), /*dtype=*/at::kInt, /*non_blocking=*/true);
  const at::Tensor input = scores.detach().contiguous();
  at::Tensor losses = input.new_empty({samples});
  const at::Tensor gradients = input.new_empty(input.sizes());
  const at::Tensor workspace =
      input.new_empty({static_cast<std::int64_t>(ctc.workspace_bytes())}, input.options().dtype(at::kByte));
  ctc.enqueue({.scores = input.const_data_ptr<float>(),
               .targets = numbers.const_data_ptr<int>() + (2 * samples),
               .target_lengths = numbers.const_data_ptr<int>() + samples,
               .input_lengths = numbers.const_data_ptr<int>(),
               .losses = losses.data_ptr<float>(),
               .gradients = gradients.data_ptr<float>(),
               .workspace = workspace.data_ptr()});
  if (!scores.requires_grad()) return losses;

  const at::Tensor padding =
      at::arange(scores.size(0), numbers.options()).unsqueeze(1).ge(numbers.narrow(0, 0, samples));
  gradients.masked_fill_(padding.unsqueeze(2), 0);
  // The added term is zero in value, and its gradients are cuDNN's. That passes them to autograd.
  return losses.add(scores.sub(input).mul(gradients).sum(at::IntArrayRef{0, 2}));
}
#endif

}  // namespace

at::Tensor CtcLoss::operator()(const at::Tensor& scores, const CtcTargets& targets) {
  const at::Tensor floats = scores.to(at::kFloat);
#ifdef LOCKSTEP_WITH_CUDNN
  if (floats.is_cuda()) {
    try {
      return by_cudnn(floats, targets);
    } catch (const CtcUnsupported& limit) {
      // LibTorch's CTC backward is not deterministic on a GPU.
      const bool on_cpu = at::globalContext().deterministicAlgorithms();
      if (!std::exchange(warned_, true)) {
        log_.warn(text(limit.what(), "; such micro-batches use LibTorch's CTC",
                       on_cpu ? " on the CPU, which is slower" : ", whose last bits vary from run to run"));
      }
      if (on_cpu) return by_libtorch(floats.cpu(), targets).to(floats.device());
    }
  }
#endif
  return by_libtorch(floats, targets);
}

}  // namespace lockstep
