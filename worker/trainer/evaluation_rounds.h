// Cuts an evaluation set into chunks that do not depend on the number of workers, and deals them out a round at a time.
#pragma once

#include "worker/trainer/group.h"
#include "worker/trainer/loader.h"
#include "worker/trainer/replica.h"
#include "worker/trainer/stream_cursor.h"

namespace lockstep {

std::int64_t evaluation_chunk_size(const Settings& settings);

class EvaluationRounds {
 public:
  struct Round {
    std::span<const MicroBatch> chunks;  // Of all ranks. MicroBatch::first orders them across the rounds.
    bool is_last = false;
  };

  EvaluationRounds(const Dataset& data, const Settings& settings, Group& group, Loader& loader);

  // Collective. Rounds count from 0, and come in order. Tells the loader what to expect.
  Round begin(std::int64_t round);

 private:
  Round begin_in_stream(std::int64_t round);
  void expect_own_chunks();
  void prefetch(std::span<const MicroBatch> chunks);

  const Dataset& data_;
  Group& group_;
  Loader& loader_;
  CutRule rule_;
  std::shared_ptr<const std::vector<MicroBatch>> chunks_;  // Of a stream, only the present round's.
  std::optional<StreamCursor> cursor_;
  std::int64_t latest_block_ = -1;
};

}  // namespace lockstep
