#include "collectives/bfloat16_all_reduce.h"

#include "collectives/extent.h"

namespace lockstep {

void Bfloat16AllReduce::operator()(float* data, std::size_t count) {
  if (communicator_.size() == 1) return;
  // Blocks bound the scratch memory. On a CPU they fit the cache; on a GPU they are large enough to hide the launches.
  const std::size_t per_rank = communicator_.device().is_host() ? std::size_t{1} << 18 : std::size_t{1} << 22;
  const std::size_t block = per_rank * communicator_.size();
  for (std::size_t done = 0; done < count; done += block) reduce_block(data + done, std::min(block, count - done));
}

void Bfloat16AllReduce::reduce_block(float* data, std::size_t count) {
  const int rank = communicator_.rank();
  const int size = communicator_.size();
  const auto part_of = [&](int owner) { return Extent{0, count}.part(owner, size); };
  const std::size_t stride = part_of(0).count;  // Part 0 is the longest.
  if (const std::size_t capacity = stride * size * sizeof(Bfloat16); arrivals_.size() < capacity) {
    communicator_.wait();  // Queued work may still use the old buffers.
    rounded_ = communicator_.device().allocate(capacity);
    arrivals_ = communicator_.device().allocate(capacity);
  }
  const Extent mine = part_of(rank);
  const auto rounded = [&](Extent range) { return std::span{rounded_.as<Bfloat16>() + range.first, range.count}; };
  const auto arrived = [&](int peer) { return std::span{arrivals_.as<Bfloat16>() + peer * stride, mine.count}; };
  const auto exchange = [&](auto outgoing, auto incoming) {
    sends_.clear();
    receives_.clear();
    for (int distance = 1; distance < size; ++distance) {
      const int to = (rank + distance) % size;
      const int from = (rank + size - distance) % size;
      sends_.push_back({to, std::as_bytes(outgoing(to))});
      receives_.push_back({from, std::as_writable_bytes(incoming(from))});
    }
    communicator_.exchange(sends_, receives_);
  };
  DenseKernels& kernels = communicator_.device().dense();

  kernels.to_bfloat16(rounded_.as<Bfloat16>(), data, count);
  exchange([&](int to) { return rounded(part_of(to)); }, arrived);
  for (int peer = 0; peer < size; ++peer) {
    if (peer != rank) kernels.add_bfloat16(data + mine.first, arrived(peer).data(), mine.count);
  }
  kernels.to_bfloat16(rounded(mine).data(), data + mine.first, mine.count);
  exchange([&](int /*to*/) { return rounded(mine); }, [&](int from) { return rounded(part_of(from)); });
  kernels.from_bfloat16(data, rounded_.as<Bfloat16>(), count);  // The owner keeps the rounded sum too.
}

}  // namespace lockstep
