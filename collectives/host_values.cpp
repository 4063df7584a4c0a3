#include "collectives/host_values.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {

void HostValues::reserve(std::size_t bytes) {
  if (pinned_.size() >= bytes) return;
  communicator_.wait();  // Freeing may wait for the GPU with no deadline, so no collective may be queued.
  const std::size_t capacity = std::bit_ceil(std::max<std::size_t>(bytes, 4096));
  on_device_ = communicator_.device().allocate(capacity);
  pinned_ = communicator_.device().allocate_host(capacity);
}

// The seal follows the `count` values, and a spare word follows that. A rank that aborted an earlier collective, and so
// may have kept or passed on stale data, can still send its part of this one. Its mark then spoils the seal.
void HostValues::queue_sealed_sum(std::byte* data, std::size_t count, DType type) {
  if (const std::int64_t* const mark = communicator_.abort_mark()) {
    std::byte* const seal = data + (count * sizeof *mark);
    communicator_.device().copy(seal + sizeof *mark, mark, sizeof *mark);
    communicator_.device().dense().add(seal, seal + sizeof *mark, 1, type);
  }
  communicator_.all_reduce(data, count + 1, type);
}

void HostValues::require_seal(bool whole) const {
  if (whole) return;
  throw GroupError{text("rank ", communicator_.rank(), " of ", communicator_.size(),
                        " got a sum that lacks a rank's part. That rank is lost, or a link spoils data.")};
}

template <class Collective>
void HostValues::through_device(std::span<std::byte> bytes, Collective collective) {
  Device& device = communicator_.device();
  if (communicator_.size() == 1 || bytes.empty()) {
    communicator_.wait();
    return;
  }
  if (device.is_host()) {
    collective(bytes.data());
    communicator_.wait();
    return;
  }
  reserve(bytes.size());
  std::memcpy(pinned_.data(), bytes.data(), bytes.size());
  device.copy(on_device_.data(), pinned_.data(), bytes.size());
  collective(on_device_.data());
  device.copy(pinned_.data(), on_device_.data(), bytes.size());
  communicator_.wait();
  std::memcpy(bytes.data(), pinned_.data(), bytes.size());
}

template <class Number>
void HostValues::sealed_sum(std::span<Number> values, DType type) {
  const std::int64_t seal = communicator_.next_seal();
  if (seal == 0) {
    return through_device(std::as_writable_bytes(values),
                          [&](std::byte* data) { communicator_.all_reduce(data, values.size(), type); });
  }
  std::vector<Number> sealed{values.begin(), values.end()};
  sealed.insert(sealed.end(), {static_cast<Number>(seal), 0});
  through_device(std::as_writable_bytes(std::span{sealed}),
                 [&](std::byte* data) { queue_sealed_sum(data, values.size(), type); });
  require_seal(sealed[values.size()] == static_cast<Number>(seal * communicator_.size()));
  std::copy_n(sealed.begin(), values.size(), values.begin());
}

void HostValues::sum(std::span<double> values) { sealed_sum(values, DType::kFloat64); }
void HostValues::sum(std::span<std::int64_t> values) { sealed_sum(values, DType::kInt64); }

void HostValues::begin_sum(std::span<const std::int64_t> values, std::span<const std::int64_t> on_device) {
  const std::size_t bytes = values.size_bytes() + sizeof seal_;
  reserve(bytes + sizeof seal_);
  seal_ = communicator_.next_seal();
  *std::ranges::copy(values, pinned_.as<std::int64_t>()).out = seal_;
  Device& device = communicator_.device();
  device.copy(on_device_.data(), pinned_.data(), bytes);
  device.dense().add(on_device_.data(), on_device.data(), on_device.size(), DType::kInt64);
  queue_sealed_sum(on_device_.data(), values.size(), DType::kInt64);
  device.copy(pinned_.data(), on_device_.data(), bytes);
}

void HostValues::end_sum(std::span<std::int64_t> values) {
  communicator_.wait();
  require_seal(pinned_.as<std::int64_t>()[values.size()] == seal_ * communicator_.size());
  std::copy_n(pinned_.as<std::int64_t>(), values.size(), values.begin());
}

// Each rank fills its own range of a zeroed array, so the sum holds every string. Unlike an exchange between all pairs,
// this needs no connections beyond those of the all-reduce.
std::vector<std::string> HostValues::all_gather(const std::string& mine) {
  std::vector<std::int64_t> lengths(communicator_.size());
  lengths[communicator_.rank()] = std::ssize(mine);
  sum(lengths);

  std::vector<std::int64_t> words(std::reduce(lengths.begin(), lengths.end()) / sizeof(std::int64_t) + 1);
  char* next = reinterpret_cast<char*>(words.data());
  mine.copy(next + std::reduce(lengths.begin(), lengths.begin() + communicator_.rank()), mine.size());
  sum(words);

  std::vector<std::string> all;
  all.reserve(lengths.size());
  for (const std::int64_t length : lengths) {
    all.emplace_back(next, length);
    next += length;
  }
  return all;
}

std::string HostValues::broadcast(const std::string& roots, int root) {
  std::string result = communicator_.rank() == root ? roots : std::string{};
  std::int64_t length = std::ssize(result);
  sum({&length, 1});
  result.resize(length);
  through_device(std::as_writable_bytes(std::span{result}),
                 [&](std::byte* data) { communicator_.broadcast({data, result.size()}, root); });
  if (communicator_.next_seal() != 0) barrier();
  return result;
}

void HostValues::barrier() {
  std::int64_t nothing = 0;
  sum({&nothing, 1});
}

}  // namespace lockstep
