#include "tests/nccl_stand_in/member.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <csignal>
#include <cstring>
#include <random>

#include "base/file_descriptor.h"
#include "base/text.h"
#include "tests/nccl_stand_in/broken_path.h"

namespace lockstep::nccl_stand_in {
namespace {

// Rounds after each operation, as NCCL does.
struct Bfloat {
  Bfloat(float value = 0) {
    const auto whole = std::bit_cast<std::uint32_t>(value);
    bits = static_cast<std::uint16_t>((whole + 0x7fff + (whole >> 16 & 1)) >> 16);
  }
  operator float() const { return std::bit_cast<float>(std::uint32_t{bits} << 16); }

  std::uint16_t bits;
};

// Integers are summed as `Wrapping`.
template <class T, class Wrapping = T>
void reduce_in_rank_order(void* to, const std::vector<std::string>& parts, const Call& call) {
  for (std::size_t i = 0; i < call.count; ++i) {
    const auto element = [&](std::size_t rank) { return reinterpret_cast<const T*>(parts[rank].data())[i]; };
    T total = element(0);
    for (std::size_t rank = 1; rank < parts.size(); ++rank) {
      const T term = element(rank);
      if (call.operation == ncclMin || call.operation == ncclMax) {
        total = (term < total) == (call.operation == ncclMin) ? term : total;
      } else {
        total = static_cast<T>(call.operation == ncclProd ? Wrapping(total) * Wrapping(term)
                                                          : Wrapping(total) + Wrapping(term));
      }
    }
    static_cast<T*>(to)[i] = call.operation == ncclAvg ? static_cast<T>(total / static_cast<T>(parts.size())) : total;
  }
}

std::string described(const Call& call) {
  constexpr std::array kKinds{"all-reduce", "broadcast", "send or receive", "reduce-scatter", "all-gather"};
  return text(kKinds.at(call.kind), " of ", call.count, " elements of type ", call.type, " with root ", call.root);
}

}  // namespace

// A ring of bytes with one writer and one reader. Each call moves what it can, and returns how much.
struct Member::Pipe {
  static constexpr std::size_t kBytes = std::size_t{64} << 10;

  std::size_t write(const char* from, std::size_t most) {
    const std::size_t moved = std::min({most, kBytes - (written - taken), kBytes - written % kBytes});
    std::copy_n(from, moved, bytes.data() + written % kBytes);
    written += moved;
    return moved;
  }

  std::size_t read(char* to, std::size_t most) {
    const std::size_t moved = std::min({most, written - taken, kBytes - taken % kBytes});
    std::copy_n(bytes.data() + taken % kBytes, moved, to);
    taken += moved;
    return moved;
  }

  std::atomic<std::size_t> written;
  std::atomic<std::size_t> taken;
  std::array<char, kBytes> bytes;
};

struct Member::Meeting {
  std::atomic<int> size;
  std::atomic<int> joined;
  std::array<std::atomic<bool>, kMostRanks> seated;
  Pipe pipes[kMostRanks][kMostRanks][kLanes];  // From, to.
};

void Member::Unmap::operator()(Meeting* meeting) const { munmap(meeting, sizeof *meeting); }

std::size_t Call::bytes() const {
  if (type == ncclUint8) return count;
  if (type == ncclBfloat16) return 2 * count;
  if (type == ncclFloat32) return 4 * count;
  if (type == ncclFloat64 || type == ncclInt64) return 8 * count;
  throw Rejection{ncclInvalidArgument, text("the stand-in lacks type ", type)};
}

ncclUniqueId make_id() {
  const std::string name = text("/nccl-stand-in-", getpid(), "-", std::random_device{}());
  const FileDescriptor file{shm_open(name.c_str(), O_CREAT | O_EXCL | O_RDWR, 0600)};
  if (!file || ftruncate(file.get(), sizeof(Member::Meeting)) != 0)
    throw Rejection{ncclSystemError, "no shared memory"};
  // Zeros first and the name last, to catch a caller that takes the id for a C string or cuts it short.
  ncclUniqueId id{};
  std::ranges::copy(name, std::end(id.internal) - name.size());
  return id;
}

Member::Member(const ncclUniqueId& id, int rank, int size) : rank_(rank), size_(size) {
  if (size < 1 || size > kMostRanks) throw Rejection{ncclInvalidArgument, text("the stand-in cannot seat ", size)};
  require_rank(rank);
  BrokenPath::of_this_process();
  name_.assign(std::ranges::find(id.internal, '/'), std::end(id.internal));
  const FileDescriptor file{shm_open(name_.c_str(), O_RDWR, 0)};
  if (!file) throw Rejection{ncclSystemError, "the id was used before, or never made"};
  void* mapped = mmap(nullptr, sizeof(Meeting), PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (mapped == MAP_FAILED) throw Rejection{ncclSystemError, "no shared memory"};
  meeting_.reset(static_cast<Meeting*>(mapped));
  if (int agreed = 0; !meeting_->size.compare_exchange_strong(agreed, size) && agreed != size) {
    throw Rejection{ncclInvalidUsage, "the ranks disagree on their number"};
  }
  if (meeting_->seated[rank].exchange(true)) throw Rejection{ncclInvalidUsage, text("rank ", rank, " joined twice")};
  if (++meeting_->joined == size) shm_unlink(name_.c_str());
}

Member::~Member() {
  if (meeting_->joined < size_) shm_unlink(name_.c_str());
}

void Member::reduce(const void* from, void* to, Call call) {
  if (call.type == ncclUint8) throw Rejection{ncclInvalidArgument, "the stand-in does not sum bytes"};
  const auto parts = std::make_shared<std::vector<std::string>>(size_, std::string(call.bytes(), '\0'));
  const std::size_t stride = call.kind == Call::kReduceScatter ? call.bytes() : 0;
  for (int peer = 0; peer < size_; ++peer) {
    post(peer, kData, call, static_cast<const char*>(from) + peer * stride, call.bytes());
    traffic_[peer][kData].expected.push_back({call, (*parts)[peer].data(), call.bytes()});
  }
  sums_.emplace_back([=] {
    if (call.type == ncclBfloat16) reduce_in_rank_order<Bfloat>(to, *parts, call);
    if (call.type == ncclFloat32) reduce_in_rank_order<float>(to, *parts, call);
    if (call.type == ncclFloat64) reduce_in_rank_order<double>(to, *parts, call);
    if (call.type == ncclInt64) reduce_in_rank_order<std::int64_t, std::uint64_t>(to, *parts, call);
  });
}

void Member::all_gather(const void* from, void* to, Call call) {
  for (int peer = 0; peer < size_; ++peer) {
    post(peer, kData, call, from, call.bytes());
    traffic_[peer][kData].expected.push_back({call, static_cast<char*>(to) + peer * call.bytes(), call.bytes()});
  }
}

void Member::broadcast(const void* from, void* to, Call call) {
  require_rank(call.root);
  for (int peer = 0; peer < size_; ++peer) {
    post(peer, kData, call, from, rank_ == call.root ? call.bytes() : 0);
    traffic_[peer][kData].expected.push_back({call, to, peer == call.root ? call.bytes() : 0});
  }
}

void Member::send(const void* from, Call call, int peer) {
  require_rank(peer);
  post(peer, kData, call, from, call.bytes());
  traffic_[peer][kReceipts].expected.push_back({call});
}

void Member::receive(void* to, Call call, int peer) {
  require_rank(peer);
  traffic_[peer][kData].expected.push_back({call, to, call.bytes()});
  post(peer, kReceipts, call, nullptr, 0);
}

bool Member::progress() {
  if (meeting_->joined < size_) return false;
  bool done = true;
  for (int peer = 0; peer < size_; ++peer) {
    for (const Lane lane : {kData, kReceipts}) done &= move(peer, lane);
  }
  if (!done) return false;
  for (const auto& sum : std::exchange(sums_, {})) sum();
  return true;
}

void Member::post(int peer, Lane lane, Call call, const void* from, std::size_t bytes) {
  std::string& outgoing = traffic_[peer][lane].outgoing;
  outgoing.append(reinterpret_cast<const char*>(&call), sizeof call);
  if (bytes != 0) outgoing.append(static_cast<const char*>(from), bytes);
}

bool Member::move(int peer, Lane lane) {
  auto& [outgoing, sent, expected] = traffic_[peer][lane];
  sent += meeting_->pipes[rank_][peer][lane].write(outgoing.data() + sent, outgoing.size() - sent);
  if (sent == outgoing.size()) outgoing.erase(0, std::exchange(sent, 0));

  const std::string_view flaw = BrokenPath::of_this_process().flaw(peer, rank_, size_);
  if (flaw == "stall" && !expected.empty()) return false;
  if (flaw == "crash" && !expected.empty()) static_cast<void>(std::raise(SIGKILL));
  Pipe& incoming = meeting_->pipes[peer][rank_][lane];
  for (; !expected.empty(); expected.pop_front()) {
    auto& [call, to, bytes, theirs, arrived] = expected.front();
    if (arrived < sizeof call)
      arrived += incoming.read(reinterpret_cast<char*>(&theirs) + arrived, sizeof call - arrived);
    if (arrived < sizeof call) break;
    if (theirs != call) {
      throw Rejection{ncclInvalidUsage,
                      text("rank ", rank_, "'s ", described(call), " met rank ", peer, "'s ", described(theirs))};
    }
    const std::size_t got = arrived - sizeof call;
    arrived += incoming.read(static_cast<char*>(to) + got, bytes - got);
    if (arrived < sizeof call + bytes) break;
    if (flaw == "corrupt" && bytes > 0) static_cast<char*>(to)[bytes / 2] ^= 1;
  }
  return outgoing.empty() && expected.empty();
}

void Member::require_rank(int rank) const {
  if (rank < 0 || rank >= size_) throw Rejection{ncclInvalidArgument, text("there is no rank ", rank, " of ", size_)};
}

}  // namespace lockstep::nccl_stand_in
