#include "collectives/sparse/ordered_gather.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "kernels/cpu/memory.h"

namespace lockstep {
namespace {

constexpr int kHalf = 32;
constexpr std::size_t kRowsAhead = 16;

std::int64_t id_of(std::uint64_t lookup) { return static_cast<std::int64_t>(lookup >> kHalf); }
std::size_t position_of(std::uint64_t lookup) { return static_cast<std::uint32_t>(lookup); }

void put_row(float* __restrict into, const float* __restrict from, std::size_t width, bool first) {
  if (first) {
    std::memcpy(into, from, width * sizeof(float));
  } else {
    for (std::size_t at = 0; at < width; ++at) into[at] += from[at];
  }
}

// Sends this rank's part to all the others, and receives theirs. `part(rank)` gives its bytes.
template <class Part>
void all_gather(Communicator& communicator, Part part) {
  std::vector<Send> sends;
  std::vector<Receive> receives;
  for (int peer = 0; peer < communicator.size(); ++peer) {
    if (peer == communicator.rank()) continue;
    sends.push_back({peer, part(communicator.rank())});
    receives.push_back({peer, part(peer)});
  }
  communicator.exchange(sends, receives);
}

}  // namespace

std::span<const std::int64_t> OrderedGather::count(std::span<const std::int64_t> ids, std::int64_t rows) {
  if (std::ssize(ids) >= kLimit)
    throw InputError{text(ids.size(), " entries are too many. Coalesce the tensor first.")};
  lookups_.resize(ids.size());
  for (std::size_t position = 0; position < ids.size(); ++position) {
    lookups_[position] = static_cast<std::uint64_t>(ids[position]) << kHalf | position;
  }
  sort_lookups(rows);

  shares_.resize(communicator_.size());
  std::vector<std::int64_t>& own = shares_[communicator_.rank()].ids;
  own.resize(lookups_.size());
  std::size_t distinct = 0;
  std::int64_t last = -1;
  for (const std::uint64_t lookup : lookups_) {  // Branch-free, as std::unique's branch would be unpredictable.
    own[distinct] = id_of(lookup);
    distinct += static_cast<std::size_t>(std::exchange(last, id_of(lookup)) != id_of(lookup));
  }
  own.resize(distinct);

  counts_.assign(shares_.size(), 0);
  counts_[communicator_.rank()] = std::ssize(own);
  values_.sum(counts_);
  return counts_;
}

// A radix sort, since ids have few bits. It is stable, so equal ids are summed in the order given.
void OrderedGather::sort_lookups(std::int64_t rows) {
  constexpr int kDigitBits = 11;
  const int bits = static_cast<int>(std::bit_width(static_cast<std::uint64_t>(std::max<std::int64_t>(rows, 1) - 1)));
  spare_.resize(lookups_.size());
  for (int shift = kHalf; shift < kHalf + bits; shift += kDigitBits) {
    std::array<std::uint32_t, 1 << kDigitBits> starts{};
    for (const std::uint64_t lookup : lookups_) ++starts[(lookup >> shift) % starts.size()];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), std::uint32_t{0});
    for (const std::uint64_t lookup : lookups_) spare_[starts[(lookup >> shift) % starts.size()]++] = lookup;
    lookups_.swap(spare_);
  }
}

std::span<const std::int64_t> OrderedGather::unite() {
  for (std::size_t rank = 0; rank < shares_.size(); ++rank) shares_[rank].ids.resize(counts_[rank]);
  all_gather(communicator_, [&](int rank) { return std::as_writable_bytes(std::span{shares_[rank].ids}); });
  united_.clear();
  for (const Share& share : shares_) {
    uniting_.resize(united_.size() + share.ids.size());
    uniting_.erase(std::ranges::set_union(united_, share.ids, uniting_.begin()).out, uniting_.end());
    united_.swap(uniting_);
  }
  return united_;
}

void OrderedGather::sum(float* sums, const float* values, std::size_t width, std::size_t piece_bytes) {
  const std::size_t piece_rows = std::max<std::size_t>(1, piece_bytes / (width * sizeof(float)));
  const std::size_t most_bytes = std::min(piece_rows, united_.size()) * width * sizeof(float);
  if (own_rows_.size() < most_bytes) own_rows_ = communicator_.allocate(std::bit_ceil(most_bytes));
  const Share& own = shares_[communicator_.rank()];
  for (Share& share : shares_) share.next = 0;
  std::size_t lookup = 0;
  for (std::size_t first = 0; first < united_.size(); first += piece_rows) {
    const auto ids = std::span{united_}.subspan(first, std::min(piece_rows, united_.size() - first));
    for (Share& share : shares_) {
      share.end = std::ranges::upper_bound(share.ids, ids.back()) - share.ids.begin();
      if (&share != &own) share.received.resize(std::max(share.received.size(), (share.end - share.next) * width));
      share.next_row = &share == &own ? own_rows_.as<float>() : share.received.data();
    }
    lookup = merge_own(lookup, values, width);
    all_gather(communicator_, [&](int rank) {
      Share& share = shares_[rank];
      return std::as_writable_bytes(std::span{share.next_row, (share.end - share.next) * width});
    });
    add_shares(sums + first * width, ids, width);
  }
}

// Sums this rank's repeated ids, from `lookup` to the end of its share. Returns the next lookup.
std::size_t OrderedGather::merge_own(std::size_t lookup, const float* values, std::size_t width) {
  Share& own = shares_[communicator_.rank()];
  float* into = own.next_row;
  for (std::size_t row = own.next; row < own.end; ++row, into += width) {
    const std::size_t first = lookup;
    for (; lookup < lookups_.size() && id_of(lookups_[lookup]) == own.ids[row]; ++lookup) {
      const float* ahead = values + position_of(lookups_[std::min(lookup + kRowsAhead, lookups_.size() - 1)]) * width;
      prefetch_row(ahead, width);
      put_row(into, values + position_of(lookups_[lookup]) * width, width, lookup == first);
    }
  }
  return lookup;
}

// Adding in rank order makes a sum the same on every rank.
void OrderedGather::add_shares(float* sums, std::span<const std::int64_t> ids, std::size_t width) {
  const float* const end = sums + ids.size() * width;
  for (const std::int64_t id : ids) {
    if (static_cast<std::size_t>(end - sums) > kRowsAhead * width) prefetch_row(sums + kRowsAhead * width, width);
    bool first = true;
    for (Share& share : shares_) {
      if (share.next == share.end || share.ids[share.next] != id) continue;
      put_row(sums, share.next_row, width, std::exchange(first, false));
      ++share.next;
      share.next_row += width;
    }
    sums += width;
  }
}

}  // namespace lockstep
