#include "collectives/shm/reducer.h"

#include <cstring>

#include "base/random.h"
#include "kernels/cpu/sum.h"

namespace lockstep::shm {

bool Reducer::is_small(std::size_t bytes) const { return bytes * (context_.size() - 1) <= RankRegion::kSmallBytes; }

std::string Reducer::algorithm(std::size_t bytes) const { return is_small(bytes) ? "one-shot" : "direct"; }

std::size_t Reducer::all_reduce(Elements elements) {
  const std::size_t bytes = elements.bytes().size();
  const std::uint64_t signature = derive_seed(elements.count, elements.type);
  if (is_small(bytes)) {
    one_shot(elements, signature);
    return bytes * (context_.size() - 1);
  }
  if (const SharedRange where = locate(buffers_, context_.local_rank(), elements.bytes());
      all_lie_at(where, signature)) {
    in_place(elements, where, signature);
  } else {
    staged(elements, signature);
  }
  return 2 * bytes * (context_.size() - 1) / context_.size();
}

// Every rank publishes all its values and computes the whole sum itself, which takes a single barrier.
void Reducer::one_shot(Elements elements, std::uint64_t signature) {
  const std::size_t turn = context_.next_barrier_parity();
  for (int peer = 0; peer < context_.size(); ++peer) operands_[peer] = context_.region(peer).small[turn].data();
  std::memcpy(operands_[context_.local_rank()], elements.data, elements.bytes().size());
  operands_[context_.local_rank()] = elements.data;
  context_.barrier(signature);
  cpu_sum(std::array<void*, 1>{elements.data}, operands_, elements.count, elements.type);
}

// A barrier. Ranks may differ: under DDP's join(), one that has run out of data brings zeros of its own.
bool Reducer::all_lie_at(SharedRange where, std::uint64_t signature) {
  const std::size_t turn = context_.next_barrier_parity();
  const std::uint64_t place = where.buffer != nullptr ? derive_seed(where.buffer->id, where.offset) | 1 : 0;
  context_.region(context_.local_rank()).places[turn] = place;
  context_.barrier(signature);
  bool alike = place != 0;
  for (int peer = 0; peer < context_.size(); ++peer) alike = alike && context_.region(peer).places[turn] == place;
  return alike;
}

// Each rank owns a part, which it reads from all copies and writes back to all, in one pass.
void Reducer::in_place(Elements elements, SharedRange where, std::uint64_t signature) {
  const Extent mine = elements.all().part(context_.local_rank(), context_.size());
  for (int peer = 0; peer < context_.size(); ++peer) {
    operands_[peer] = where.buffer->copies[peer].data() + where.offset + mine.first * size_of(elements.type);
  }
  cpu_sum(operands_, operands_, mine.count, elements.type);
  context_.next_barrier(signature);
}

// Like in_place(), for private memory, a block at a time: a rank stages the parts that it does not own, their owners
// replace them with sums, and it copies those back. Three blocks are in flight at once, so a round needs one barrier.
void Reducer::staged(Elements elements, std::uint64_t signature) {
  const int me = context_.local_rank();
  const std::size_t block_count = RankRegion::kStageBytes / size_of(elements.type);
  const std::size_t blocks = (elements.count + block_count - 1) / block_count;
  const auto block_at = [&](std::size_t index) {
    return elements[elements.all().window(index * block_count, block_count)];
  };
  const auto stage_of = [&](int peer, std::size_t index) {
    auto& stages = context_.region(peer).stages;
    return Elements{stages[index % stages.size()].data(), block_at(index).count, elements.type};
  };
  const auto copy_others_parts = [&](Elements to, Elements from) {
    const Extent mine = from.all().part(me, context_.size());
    for (const Extent range : {Extent{0, mine.first}, from.all().window(mine.first + mine.count, from.count)}) {
      std::memcpy(to[range].data, from[range].data, from[range].bytes().size());
    }
  };

  for (std::size_t round = 0; round <= blocks + 1; ++round) {
    if (round >= 2) copy_others_parts(block_at(round - 2), stage_of(me, round - 2));
    if (round < blocks) copy_others_parts(stage_of(me, round), block_at(round));
    if (round == 0) context_.next_barrier(signature);
    if (round >= 1 && round <= blocks) {
      const Elements block = block_at(round - 1);
      const Extent mine = block.all().part(me, context_.size());
      for (int peer = 0; peer < context_.size(); ++peer) {
        operands_[peer] = (peer == me ? block : stage_of(peer, round - 1))[mine].data;
      }
      cpu_sum(operands_, operands_, mine.count, elements.type);
      context_.next_barrier(signature);
    }
  }
}

}  // namespace lockstep::shm
