// The rows of sharded tables that the model can look up now. Each step, and each part of an evaluation, fetches its
// distinct rows into a small table of its own, and only those visit the GPU.
#pragma once

#include <future>

#include "worker/agreement/agreement.h"
#include "worker/plan/planner.h"
#include "worker/shards/row_exchange.h"
#include "worker/trainer/gradient_hook.h"
#include "worker/trainer/replica.h"
#include "worker/trainer/vote.h"

namespace lockstep {

class ShardedRows {
 public:
  using Declare = std::function<void(RowRequest&)>;

  ShardedRows(Replica& replica, ShardGroup& shards, Communicator& communicator, const bool& in_our_backward);
  ShardedRows(const ShardedRows&) = delete;
  ShardedRows& operator=(const ShardedRows&) = delete;
  ~ShardedRows();

  // Collective. `declare` is called unless fetch_ahead() has asked for this very work.
  void fetch_for_step(const StepWork& work, const Declare& declare);
  void fetch_for_evaluation(const Declare& declare);
  void close();  // Until the next fetch, a lookup is an error.

  // Between CPUs of one host a fetch is only copying, which another thread would not make faster.
  [[nodiscard]] bool fetches_ahead() const { return fetches_ahead_; }
  // If `declare` throws on any rank, that step fetches for itself, and meets the error then.
  void expect(std::shared_ptr<const StepWork> next, Declare declare);
  // Collective, on a thread of its own. Nothing else may use the communicator until finish_fetching_ahead() returns.
  void fetch_ahead();
  void finish_fetching_ahead();  // Throws GroupError or WorkerError if the thread has failed.
  void abandon_fetching_ahead();

  [[nodiscard]] std::vector<Parameter> small_tables() const;  // Those that were looked up.
  void merge();
  // Collective. Sends the gradients to their owners, and adds their norm to the vote. The communicator's queue must
  // first wait for merge(). Returns the problem if the new rows do not fit.
  [[nodiscard]] std::optional<Problem> push(Vote& vote);

  [[nodiscard]] std::span<const std::int64_t> rows_asked_by_shard() const { return exchange_.rows_asked_by_shard(); }

 private:
  class SmallTable;

  void open(RowRequest& request, RowExchange::Use use);

  Replica& replica_;
  ShardedState& state_;
  ShardGroup& shards_;
  Communicator& communicator_;
  bool fetches_ahead_;
  RowExchange exchange_;
  std::vector<std::shared_ptr<SmallTable>> small_;
  RowRequest running_;
  RowRequest next_;
  RowRequest evaluated_;
  std::shared_ptr<const StepWork> next_work_;  // Set if `next_` has been asked for.
  std::int64_t next_owners_ = 0;
  std::function<void()> expected_;  // What fetch_ahead() is to do.
  std::future<void> ahead_;
};

// While it lives, sharded tables give every id its first values. That is enough to try how a model behaves.
class FirstValuesOnly {
 public:
  explicit FirstValuesOnly(const Model& model) {
    for (Table* table : model.sharded_tables()) sources_.emplace_back(table, table->read_from(nullptr));
  }
  FirstValuesOnly(const FirstValuesOnly&) = delete;
  FirstValuesOnly& operator=(const FirstValuesOnly&) = delete;
  ~FirstValuesOnly() {
    for (auto& [table, source] : sources_) table->read_from(std::move(source));
  }

 private:
  std::vector<std::pair<Table*, std::shared_ptr<RowSource>>> sources_;
};

}  // namespace lockstep
