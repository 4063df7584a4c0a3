// The all-gather scheme, for CPUs and a caller that wants the sums in order of id and in memory of its own.
//
// SparseAllReduce merges, sends and merges whole tables of rows, and ordering its result copies them once more. Here
// the ids travel first, so every sum's place is known, and the rows then pass through in pieces that stay in the cache.
#pragma once

#include <span>
#include <vector>

#include "collectives/host_values.h"

namespace lockstep::backend {

// All ranks make the three calls together, in the order declared. They may stop after the first.
class OrderedGather {
 public:
  static constexpr std::int64_t kLimit = std::int64_t{1} << 32;  // Of ids, and of their number on one rank.

  OrderedGather(Communicator& communicator, HostValues& values) : communicator_(communicator), values_(values) {}

  // Takes this rank's ids, which may repeat, and returns each rank's number of distinct ones.
  std::span<const std::int64_t> count(std::span<const std::int64_t> ids, std::int64_t rows);

  // The ids of all ranks, ascending and each once.
  std::span<const std::int64_t> unite();

  // `values` has a row for each id that count() took, and `sums` one for each that unite() gave.
  void sum(float* sums, const float* values, std::size_t width, std::size_t piece_bytes);

 private:
  // One rank's share of the piece at hand.
  struct Share {
    std::vector<std::int64_t> ids;  // All its distinct ones.
    std::size_t next = 0;
    std::size_t end = 0;
    std::vector<float> received;
    float* next_row = nullptr;
  };

  void sort_lookups(std::int64_t rows);
  std::size_t merge_own(std::size_t lookup, const float* values, std::size_t width);
  void swap_rows(std::size_t width);
  void add_shares(float* sums, std::span<const std::int64_t> ids, std::size_t width);

  Communicator& communicator_;
  HostValues& values_;
  std::vector<std::uint64_t> lookups_;  // An id in the upper half, and its place among the given ones in the lower.
  std::vector<std::uint64_t> spare_;
  std::vector<std::int64_t> counts_;
  std::vector<Share> shares_;
  Buffer own_rows_;  // The communicator's, so that peers on this host read them in place.
  std::vector<std::int64_t> united_;
  std::vector<std::int64_t> uniting_;
};

}  // namespace lockstep::backend
