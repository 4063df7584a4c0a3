#include "zoo/recommender/in_batch_softmax.h"

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <c10/core/GradMode.h>

#include <limits>

#include "zoo/recommender/softmax_tiles.h"

namespace lockstep {
namespace {

constexpr float kMinusInfinity = -std::numeric_limits<float>::infinity();

at::Tensor loss_by_autograd(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& key_ids,
                            std::int64_t first) {
  const std::int64_t width = queries.size(1);
  at::Tensor scores = at::addmm(keys.detach().select(1, width).neg(), queries, keys.narrow(1, 0, width).t());
  const at::Tensor targets = at::arange(first, first + queries.size(0), queries.options().dtype(at::kLong));
  if (key_ids.defined()) {
    const at::Tensor hits = key_ids.narrow(0, first, queries.size(0)).unsqueeze(1).eq(key_ids);
    hits.diagonal(first).zero_();
    scores = scores.masked_fill(hits, kMinusInfinity);
  }
  return at::cross_entropy_loss(scores, targets, {}, at::Reduction::Sum);
}

struct LossAndGradients {
  at::Tensor loss;
  at::Tensor of_queries;
  at::Tensor of_vectors;
};

// Each thread takes a run of the queries, and has its own sums for the keys' gradient.
LossAndGradients loss_by_tiles(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& key_ids,
                               std::int64_t first) {
  constexpr std::int64_t kLeastForAThread = 64;
  const c10::NoGradGuard no_gradients;
  const std::int64_t count = queries.size(0);
  const std::int64_t width = queries.size(1);
  const at::Tensor plain_queries = queries.contiguous();
  const at::Tensor plain_keys = keys.contiguous();
  const at::Tensor ids = key_ids.defined() ? key_ids.contiguous() : at::Tensor{};
  const SoftmaxKeys packed{plain_keys.const_data_ptr<float>(), keys.size(0), width,
                           ids.defined() ? ids.const_data_ptr<std::int64_t>() : nullptr};

  const std::int64_t runs = std::clamp<std::int64_t>(count / kLeastForAThread, 1, at::get_num_threads());
  const at::Tensor losses = queries.new_empty({count});
  const at::Tensor of_queries = queries.new_empty(queries.sizes());
  const at::Tensor of_vectors = queries.new_zeros({runs, packed.padded_count, packed.padded_width});
  const auto take_runs = [&](char** numbers, const std::int64_t* strides, std::int64_t how_many, std::int64_t /*one*/) {
    for (std::int64_t at = 0; at < how_many; ++at) {
      const std::int64_t run = *reinterpret_cast<const std::int64_t*>(numbers[0] + (at * strides[0]));
      const std::int64_t start = run * count / runs;
      softmax_by_tiles(packed, {.queries = plain_queries.const_data_ptr<float>() + (start * width),
                                .count = ((run + 1) * count / runs) - start,
                                .first_target = first + start,
                                .losses = losses.data_ptr<float>() + start,
                                .of_queries = of_queries.data_ptr<float>() + (start * width),
                                .of_vectors = of_vectors.data_ptr<float>() + (run * of_vectors.stride(0))});
    }
  };
  // at::parallel_for is inline, and would be serial here, where there is no OpenMP.
  at::TensorIteratorConfig{}.add_owned_const_input(at::arange(runs, at::kLong)).build().for_each(take_runs, 1);
  const at::Tensor summed = runs == 1 ? of_vectors[0] : of_vectors.sum(0);
  return {losses.sum(), of_queries, summed.narrow(0, 0, keys.size(0)).narrow(1, 0, width)};
}

}  // namespace

at::Tensor in_batch_softmax_loss(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& key_ids,
                                 std::int64_t first) {
  // A GPU is faster with a few large kernels, and mixed precision needs autograd's casts.
  const bool mixed = !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCPU);
  if (!queries.is_cpu() || mixed) return loss_by_autograd(queries, keys, key_ids, first);

  const at::Tensor vectors = keys.narrow(1, 0, queries.size(1));
  const LossAndGradients tiled = loss_by_tiles(queries, keys, key_ids, first);
  // The added term is zero in value, and its gradients are the precomputed ones. That passes them to autograd.
  const at::Tensor surrogate = queries.mul(tiled.of_queries).sum().add(vectors.mul(tiled.of_vectors).sum());
  return tiled.loss.add(surrogate.sub(surrogate.detach()));
}

}  // namespace lockstep
