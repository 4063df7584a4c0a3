// The all-gather scheme for CPUs, with the sums written in order of id into the caller's memory.
//
// SparseAllReduce merges, sends and merges whole tables of rows, and sorting its result copies them once more. Here the
// ids are sent first, so every sum's position is known, and the rows then follow in pieces that stay in the cache.
#pragma once

#include <span>
#include <vector>

#include "collectives/host_values.h"

namespace lockstep {

// All ranks make the three calls together, in the order declared. They may stop after the first.
class OrderedGather {
 public:
  static constexpr std::int64_t kLimit = std::int64_t{1} << 32;  // Bounds the ids, and their number on one rank.

  OrderedGather(Communicator& communicator, HostValues& values) : communicator_(communicator), values_(values) {}

  // Takes this rank's ids, which may repeat, and returns each rank's number of distinct ones.
  std::span<const std::int64_t> count(std::span<const std::int64_t> ids, std::int64_t rows);

  // Returns the distinct ids of all ranks, in ascending order.
  std::span<const std::int64_t> unite();

  // `values` has a row for each id that count() took, and `sums` one for each that unite() gave.
  void sum(float* sums, const float* values, std::size_t width, std::size_t piece_bytes);

 private:
  // One rank's share of the current piece.
  struct Share {
    std::vector<std::int64_t> ids;  // All of the rank's distinct ids. The piece has those in [next, end).
    std::size_t next = 0;
    std::size_t end = 0;
    std::vector<float> received;
    float* next_row = nullptr;
  };

  void sort_lookups(std::int64_t rows);
  std::size_t merge_own(std::size_t lookup, const float* values, std::size_t width);
  void add_shares(float* sums, std::span<const std::int64_t> ids, std::size_t width);

  Communicator& communicator_;
  HostValues& values_;
  std::vector<std::uint64_t> lookups_;  // An id in the upper half, and its input position in the lower.
  std::vector<std::uint64_t> spare_;
  std::vector<std::int64_t> counts_;
  std::vector<Share> shares_;
  Buffer own_rows_;  // From Communicator::allocate(), so that peers on this host read it in place.
  std::vector<std::int64_t> united_;
  std::vector<std::int64_t> uniting_;
};

}  // namespace lockstep
