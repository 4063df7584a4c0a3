// One rank of the NCCL stand-in. Ranks, be they threads or processes of one host, meet in the shared memory that their
// id names. Nothing blocks and there are no threads: bytes move whenever a rank polls.
#pragma once

#include <nccl.h>

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

namespace lockstep::nccl_stand_in {

inline constexpr int kMostRanks = 16;

// A call that NCCL's contract forbids.
struct Rejection : std::runtime_error {
  Rejection(ncclResult_t code, const std::string& why) : std::runtime_error(why), result(code) {}

  ncclResult_t result;
};

// What both ends of a transfer must agree on.
struct Call {
  enum Kind : std::uint8_t { kAllReduce, kBroadcast, kPointToPoint, kReduceScatter, kAllGather };

  std::uint64_t kind = kAllReduce;
  std::uint64_t count = 0;
  std::int32_t type = 0;
  std::int32_t root = 0;
  std::int64_t operation = ncclSum;

  [[nodiscard]] std::size_t bytes() const;
  bool operator==(const Call&) const = default;
};

ncclUniqueId make_id();

class Member {
 public:
  Member(const ncclUniqueId& id, int rank, int size);
  ~Member();

  void reduce(const void* from, void* to, Call call);  // An all-reduce or a reduce-scatter.
  void all_gather(const void* from, void* to, Call call);
  void broadcast(const void* from, void* to, Call call);
  void send(const void* from, Call call, int peer);
  void receive(void* to, Call call, int peer);

  // Moves what can be moved. True once all ranks have joined, and all that was asked for is done.
  bool progress();

 private:
  // A send ends only when its receive has acknowledged it, so that what would deadlock in NCCL does so here too.
  enum Lane : std::uint8_t { kData, kReceipts, kLanes };

  struct Pipe;
  struct Meeting;
  struct Unmap {
    void operator()(Meeting* meeting) const;
  };
  struct Expected {
    Call call;
    void* to = nullptr;
    std::size_t bytes = 0;
    Call theirs{};
    std::size_t arrived = 0;
  };
  struct Traffic {
    std::string outgoing;
    std::size_t sent = 0;
    std::deque<Expected> expected;
  };

  void post(int peer, Lane lane, Call call, const void* from, std::size_t bytes);
  bool move(int peer, Lane lane);
  void require_rank(int rank) const;

  std::string name_;
  int rank_;
  int size_;
  std::unique_ptr<Meeting, Unmap> meeting_;
  std::array<std::array<Traffic, kLanes>, kMostRanks> traffic_;
  std::vector<std::function<void()>> sums_;

  friend ncclUniqueId make_id();
};

}  // namespace lockstep::nccl_stand_in
