#include "zoo/recommender/in_batch_softmax.h"

#include <ATen/ops/arange.h>
#include <gtest/gtest.h>

#include "worker/compute/compute.h"

namespace lockstep {
namespace {

// Whole-job tests compare the tiled path with PyTorch. Here autocast selects the autograd path, which a GPU takes, and
// does not cast the doubles.
TEST(InBatchSoftmax, BothPathsMaskTheSameHits) {
  constexpr std::int64_t kKeys = 1100;  // Enough for several tiles.
  constexpr std::int64_t kQueries = 300;
  constexpr std::int64_t kFirst = 700;
  const at::Tensor ids = at::arange(kKeys).square().remainder(13);
  const auto results = [&](at::ScalarType type, Precision precision, const at::Tensor& key_ids) {
    const at::Tensor queries = at::arange(kQueries * 4, type).sin().view({kQueries, 4}).requires_grad_();
    const at::Tensor keys = at::arange(kKeys * 5, type).cos().view({kKeys, 5}).requires_grad_();
    const Autocast autocast{c10::kCPU, precision};
    const at::Tensor loss = in_batch_softmax_loss(queries, keys, key_ids, kFirst);
    loss.backward();
    return std::array{loss.to(at::kDouble), queries.grad().to(at::kDouble), keys.grad().to(at::kDouble)};
  };
  const auto tiles = results(at::kFloat, Precision::kFp32, ids);
  const auto autograd = results(at::kDouble, Precision::kBf16, ids);
  const auto unmasked = results(at::kFloat, Precision::kFp32, {});
  for (std::size_t at = 0; at < tiles.size(); ++at) {
    EXPECT_TRUE(tiles[at].allclose(autograd[at], 1e-4, 1e-4)) << at;
    EXPECT_FALSE(tiles[at].allclose(unmasked[at], 1e-4, 1e-4)) << at;
  }
}

}  // namespace
}  // namespace lockstep
