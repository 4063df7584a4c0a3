// An optional base for a task whose evaluation scores each sample against a whole set of candidates, such as all items.
// The trainer supplies them in blocks, in order, so no worker needs all of their rows at once.
#pragma once

#include <memory>

#include "worker/task/task.h"

namespace lockstep {

class Ranking {
 public:
  // The running result of one evaluation batch. Its tallies are added to those of Task::evaluate().
  class Scores {
   public:
    virtual ~Scores() = default;

    virtual void add(const at::Tensor& candidates, std::int64_t first) = 0;  // From embed_candidates().
    virtual Tallies tallies() = 0;                                           // After the last block.
  };

  virtual ~Ranking() = default;

  // Tables' `ids` are called with its batches too.
  [[nodiscard]] virtual const Dataset& candidates() const = 0;
  virtual at::Tensor embed_candidates(const Batch& candidates) = 0;
  virtual std::unique_ptr<Scores> begin_scores(const Batch& batch) = 0;
};

}  // namespace lockstep
