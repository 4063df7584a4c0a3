// Highway includes this file once for each instruction set, and picks among them at run time.
#include "zoo/recommender/softmax_tiles.h"

#include <algorithm>
#include <cmath>
#include <limits>

#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "zoo/recommender/softmax_tiles.cpp"
#include <hwy/foreach_target.h>
// These must follow foreach_target.h.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr std::int64_t kLanes = hn::MaxLanes(kFloats);
constexpr std::int64_t kPanel = SoftmaxKeys::kPanel;
constexpr std::int64_t kTile = 64;  // Queries.
constexpr std::int64_t kRows = 4;   // Of a product that is held in registers.
constexpr std::int64_t kMostVectors = kLanes == 16 ? 4 : 2;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

// `sums` is rows x columns, and `right` is depth x columns. Both have rows of `columns` floats.
struct Product {
  float* sums;
  const float* left;
  std::int64_t left_row_stride;
  std::int64_t left_depth_stride;
  const float* right;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t columns;
  bool adds;
};

template <std::int64_t kVectors>
HWY_INLINE void multiply_columns(const Product& product, std::int64_t column) {
  for (std::int64_t row = 0; row < product.rows; row += kRows) {
    float* const to = product.sums + row * product.columns + column;
    hn::Vec<decltype(kFloats)> sums[kRows][kVectors];
    for (std::int64_t i = 0; i < kRows; ++i) {
      for (std::int64_t j = 0; j < kVectors; ++j) {
        sums[i][j] = product.adds ? hn::LoadU(kFloats, to + i * product.columns + j * kLanes) : hn::Zero(kFloats);
      }
    }
    const float* left = product.left + row * product.left_row_stride;
    const float* right = product.right + column;
    for (std::int64_t at = 0; at < product.depth; ++at, left += product.left_depth_stride, right += product.columns) {
      for (std::int64_t i = 0; i < kRows; ++i) {
        const auto factor = hn::Set(kFloats, left[i * product.left_row_stride]);
        for (std::int64_t j = 0; j < kVectors; ++j) {
          sums[i][j] = hn::MulAdd(factor, hn::LoadU(kFloats, right + j * kLanes), sums[i][j]);
        }
      }
    }
    for (std::int64_t i = 0; i < kRows; ++i) {
      for (std::int64_t j = 0; j < kVectors; ++j)
        hn::StoreU(sums[i][j], kFloats, to + i * product.columns + j * kLanes);
    }
  }
}

HWY_NOINLINE void multiply(const Product product) {
  std::int64_t column = 0;
  for (; column + kMostVectors * kLanes <= product.columns; column += kMostVectors * kLanes) {
    multiply_columns<kMostVectors>(product, column);
  }
  for (; column < product.columns; column += kLanes) multiply_columns<1>(product, column);
}

class Tile {
 public:
  explicit Tile(const SoftmaxKeys& keys)
      : keys_(keys),
        panels_(keys.padded_count / kPanel),
        scores_(panels_ * kPanelStride),
        extended_(kTile * (keys.width + 1)),
        weighted_(kTile * keys.padded_width),
        of_queries_(kTile * keys.padded_width) {}

  void run(const SoftmaxQueries& work, std::int64_t first, std::int64_t count) {
    const std::int64_t width = keys_.width;
    const std::int64_t padded = keys_.padded_width;
    const std::int64_t rows = (count + kRows - 1) / kRows * kRows;
    const float* const queries = work.queries + first * width;
    for (std::int64_t row = 0; row < count; ++row) {
      *std::copy_n(queries + row * width, width, &extended_[row * (width + 1)]) = -1;  // Subtracts the correction.
    }
    for (std::int64_t panel = 0; panel < panels_; ++panel) {
      multiply({scores_in(panel), extended_.data(), width + 1, 1, &keys_.panels[panel * kPanel * (width + 1)], rows,
                width + 1, kPanel, false});
    }

    // A row's scores become its gradient times its total, so that only the short rows need dividing.
    float totals[kTile];
    std::fill_n(weighted_.data(), count * padded, 0.F);
    for (std::int64_t row = 0; row < count; ++row) {
      work.losses[first + row] = to_gradient(row, work.first_target + first + row, totals[row]);
      for (std::int64_t at = 0; at < width; ++at)
        weighted_[row * padded + at] = queries[row * width + at] / totals[row];
    }

    for (std::int64_t panel = 0; panel < panels_; ++panel) {
      const std::int64_t offset = panel * kPanel * padded;
      multiply(
          {of_queries_.data(), scores_in(panel), kPanel, 1, &keys_.vectors[offset], rows, kPanel, padded, panel > 0});
      multiply({work.of_vectors + offset, scores_in(panel), 1, kPanel, weighted_.data(), kPanel, count, padded, true});
    }
    for (std::int64_t row = 0; row < count; ++row) {
      float* const to = work.of_queries + (first + row) * width;
      for (std::int64_t at = 0; at < width; ++at) to[at] = of_queries_[row * padded + at] / totals[row];
    }
  }

 private:
  static constexpr std::int64_t kPanelStride = (kTile + 1) * kPanel;  // Or a row's parts would share their cache sets.

  float* scores_in(std::int64_t panel) { return &scores_[panel * kPanelStride]; }
  float& score(std::int64_t row, std::int64_t key) { return scores_in(key / kPanel)[row * kPanel + key % kPanel]; }

  // Returns the row's loss.
  float to_gradient(std::int64_t row, std::int64_t target, float& total) {
    if (keys_.ids != nullptr) {
      using Entry = decltype(keys_.by_id)::value_type;
      for (const auto& [id, key] : std::ranges::equal_range(keys_.by_id, keys_.ids[target], {}, &Entry::first)) {
        if (key != target) score(row, key) = -kInfinity;
      }
    }
    auto tops = hn::Set(kFloats, -kInfinity);
    for (std::int64_t panel = 0; panel < panels_; ++panel) {
      const float* const scores = scores_in(panel) + row * kPanel;
      for (std::int64_t at = 0; at < kPanel; at += kLanes) tops = hn::Max(tops, hn::Load(kFloats, scores + at));
    }
    tops = hn::MaxOfLanes(kFloats, tops);
    const float gap_to_top = hn::GetLane(tops) - score(row, target);

    const auto negligible = hn::Set(kFloats, -60);  // Smaller terms would only make denormal products, which are slow.
    auto sums = hn::Zero(kFloats);
    for (std::int64_t panel = 0; panel < panels_; ++panel) {
      float* const scores = scores_in(panel) + row * kPanel;
      for (std::int64_t at = 0; at < kPanel; at += kLanes) {
        const auto gap = hn::Load(kFloats, scores + at) - tops;
        const auto term = hn::IfThenZeroElse(gap < negligible, hn::Exp(kFloats, hn::Max(gap, negligible)));
        hn::Store(term, kFloats, scores + at);
        sums = sums + term;
      }
    }
    total = hn::GetLane(hn::SumOfLanes(kFloats, sums));
    score(row, target) -= total;
    return gap_to_top + std::log(total);
  }

  const SoftmaxKeys& keys_;
  std::int64_t panels_;
  AlignedFloats scores_;  // By panel, then by query.
  AlignedFloats extended_;
  AlignedFloats weighted_;
  AlignedFloats of_queries_;
};

void run_tiles(const SoftmaxKeys& keys, const SoftmaxQueries& work) {
  Tile tile{keys};
  for (std::int64_t first = 0; first < work.count; first += kTile) {
    tile.run(work, first, std::min(kTile, work.count - first));
  }
}

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {

HWY_EXPORT(run_tiles);

void softmax_by_tiles(const SoftmaxKeys& keys, const SoftmaxQueries& work) {
  HWY_DYNAMIC_DISPATCH(run_tiles)(keys, work);
}

SoftmaxKeys::SoftmaxKeys(const float* keys, std::int64_t count, std::int64_t vector_width, const std::int64_t* key_ids)
    : width(vector_width),
      padded_width((width + 15) / 16 * 16),
      padded_count((count + kPanel - 1) / kPanel * kPanel),
      vectors(padded_count * padded_width),
      panels(padded_count * (width + 1)),
      ids(key_ids) {
  for (std::int64_t key = 0; key < padded_count; ++key) {
    float* const column = &panels[key / kPanel * kPanel * (width + 1) + key % kPanel];
    if (key >= count) {
      column[width * kPanel] = std::numeric_limits<float>::infinity();  // So padding has no share of the softmax.
      continue;
    }
    const float* const row = keys + key * (width + 1);
    std::copy_n(row, width, &vectors[key * padded_width]);
    for (std::int64_t at = 0; at <= width; ++at) column[at * kPanel] = row[at];
    if (ids != nullptr) by_id.emplace_back(ids[key], key);
  }
  std::ranges::sort(by_id);
}

}  // namespace lockstep
#endif
