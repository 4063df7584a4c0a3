// The two-tower network. A tower sums several vectors: the id's embedding, its features' and, for a user, the
// history's. With hidden layers, it also adds the output of an MLP over their concatenation.
#pragma once

#include "lockstep/trainer.h"
#include "zoo/recommender/readers/features.h"

namespace lockstep {

// The features of some ids as embedding_bag takes them: indices, offsets and weights.
using FeatureBags = std::span<const at::Tensor, 3>;

inline constexpr std::int64_t kUnknownId = -1;  // It has no features.

void append_feature_bags(const Features& features, std::span<const std::int64_t> ids, std::vector<at::Tensor>& to);

// The widths that --layers gives. Throws InputError.
std::vector<std::int64_t> hidden_widths(const Settings& settings);

class Towers {
 public:
  struct Rows {
    std::size_t users = 0;
    std::size_t items = 0;
    std::size_t user_features = 0;
    std::size_t item_features = 0;
  };

  // Where a batch has each table's ids.
  struct IdFields {
    std::size_t users = 0;
    std::size_t items = 0;
    std::size_t user_features = 0;
    std::size_t item_features = 0;
  };

  Towers(const Settings& settings, Rows rows, IdFields fields, c10::Device device);

  [[nodiscard]] ModelTensors tensors() const;

  // The mean item embedding of each bag. An empty bag gives zeros.
  [[nodiscard]] at::Tensor mean_rows(const at::Tensor& items, const at::Tensor& bag_starts) const;

  // `mask` is undefined, or [n, 1] with 0 where the user's own embedding is to be left out.
  [[nodiscard]] at::Tensor users(const at::Tensor& ids, const at::Tensor& mask, const at::Tensor& mean_history,
                                 FeatureBags features) const;
  [[nodiscard]] at::Tensor items(const at::Tensor& rows, FeatureBags features) const;
  [[nodiscard]] at::Tensor items_by_id(const at::Tensor& ids, FeatureBags features) const {
    return items((*items_.table)(ids), features);
  }

 private:
  struct Tower {
    std::unique_ptr<Table> table;
    std::unique_ptr<Table> features;                        // Null if there are none.
    std::vector<std::pair<at::Tensor, at::Tensor>> layers;  // Weights and biases.

    [[nodiscard]] at::Tensor apply(std::vector<at::Tensor> parts, FeatureBags bags) const;
  };

  bool has_history_;
  Tower users_;
  Tower items_;
};

}  // namespace lockstep
