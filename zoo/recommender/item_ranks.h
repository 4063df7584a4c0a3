// The loss and the recalls of an evaluation in which each sample's item is ranked among all items.
#pragma once

#include "lockstep/trainer.h"

namespace lockstep {

Tally recall_at(std::int64_t top, const at::Tensor& ranks);  // Ranks count from 0.

// Each tensor has a row for each sample. A tie counts against the sample's item.
std::unique_ptr<Ranking::Scores> rank_among_all_items(at::Tensor users, const at::Tensor& items,
                                                      const at::Tensor& item_ids);

}  // namespace lockstep
