#include "zoo/recommender/in_batch_softmax.h"

#include <ATen/ops/_softmax.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/mm.h>
#include <c10/core/GradMode.h>

#include <algorithm>
#include <limits>

namespace lockstep {
namespace {

constexpr std::int64_t kScoresInCache = 1 << 17;
constexpr std::int64_t kMinTileRows = 128;  // With fewer, the matrix products lose more than the cache gains.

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

// Finds keys with equal ids by sorting, so that masking costs one store for each hit, not a pass over the scores.
class AccidentalHits {
 public:
  explicit AccidentalHits(const at::Tensor& key_ids) {
    if (!key_ids.defined()) return;
    const auto ids = key_ids.accessor<std::int64_t, 1>();
    for (std::int64_t key = 0; key < ids.size(0); ++key) by_key_.emplace_back(ids[key], key);
    by_id_ = by_key_;
    std::ranges::sort(by_id_);
  }

  // Row i of `scores` belongs to the query whose target is key `first + i`.
  void mask(const at::Tensor& scores, std::int64_t first) const {
    if (by_key_.empty()) return;
    auto rows = scores.accessor<float, 2>();
    for (std::int64_t row = 0; row < rows.size(0); ++row) {
      for (const auto& [id, key] : std::ranges::equal_range(by_id_, by_key_[first + row].first, {}, &IdAndKey::first)) {
        if (key != first + row) rows[row][key] = kMinusInfinity;
      }
    }
  }

 private:
  using IdAndKey = std::pair<std::int64_t, std::int64_t>;

  std::vector<IdAndKey> by_key_;
  std::vector<IdAndKey> by_id_;
};

struct LossAndGradients {
  at::Tensor loss;
  at::Tensor of_queries;
  at::Tensor of_vectors;
};

// Autograd would read the whole matrix of scores from main memory six times. This computes one tile of scores at a
// time, turns it into its gradient and uses that while it is still in the cache.
LossAndGradients loss_by_tiles(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& key_vectors,
                               const AccidentalHits& hits, std::int64_t first) {
  const c10::NoGradGuard no_gradients;
  const std::int64_t count = queries.size(0);
  const std::int64_t tile = std::min(count, std::max(kMinTileRows, kScoresInCache / keys.size(0)));
  const at::Tensor extended_queries = at::cat({queries, queries.new_full({count, 1}, -1)}, 1);
  const at::Tensor keys_transposed = keys.t().contiguous();
  const at::Tensor vectors = key_vectors.contiguous();
  const at::Tensor buffer = queries.new_empty({tile, keys.size(0)});
  LossAndGradients all{queries.new_empty({count}), queries.new_empty(queries.sizes()),
                       vectors.new_zeros(vectors.sizes())};

  for (std::int64_t start = 0; start < count; start += tile) {
    const auto part = [&](const at::Tensor& whole) { return whole.slice(0, start, start + tile); };
    at::Tensor scores = buffer.narrow(0, 0, std::min(tile, count - start));
    at::mm_out(scores, part(extended_queries), keys_transposed);
    hits.mask(scores, first + start);
    const at::Tensor target = scores.diagonal(first + start);
    // The target's probability can underflow to zero but the top key's cannot, so the loss is computed relative to it.
    const at::Tensor gap_to_top = scores.amax(1).sub_(target);
    at::_softmax_out(scores, scores, 1, false);
    part(all.loss).copy_(gap_to_top.sub_(scores.amax(1).log_()));
    target.sub_(1);
    at::Tensor of_queries = part(all.of_queries);
    at::mm_out(of_queries, scores, vectors);
    all.of_vectors.addmm_(scores.t(), part(queries));
  }
  all.loss = all.loss.sum();
  return all;
}

}  // namespace

at::Tensor in_batch_softmax_loss(const at::Tensor& queries, const at::Tensor& keys, const at::Tensor& key_ids,
                                 std::int64_t first) {
  // A GPU is faster with a few large kernels, and mixed precision needs autograd's casts.
  const bool mixed = !c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutocastCPU);
  if (!queries.is_cpu() || mixed) return loss_by_autograd(queries, keys, key_ids, first);

  const at::Tensor vectors = keys.narrow(1, 0, queries.size(1));
  const LossAndGradients tiled = loss_by_tiles(queries, keys, vectors, AccidentalHits{key_ids}, first);
  // The added term is zero in value, and its gradients are the precomputed ones. That passes them to autograd.
  const at::Tensor surrogate = queries.mul(tiled.of_queries).sum().add(vectors.mul(tiled.of_vectors).sum());
  return tiled.loss.add(surrogate.sub(surrogate.detach()));
}

}  // namespace lockstep
