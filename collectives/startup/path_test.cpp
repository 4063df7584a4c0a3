#include "collectives/startup/path_test.h"

#include <algorithm>
#include <cstring>

#include "base/random.h"
#include "base/text.h"
#include "collectives/pairing.h"

namespace lockstep {
namespace {

// Longer than any packet and than any algorithm's piece, and a multiple of none of them.
constexpr std::size_t kWords = (288 << 10) / sizeof(std::uint64_t) + 3;
constexpr std::size_t kBytes = kWords * sizeof(std::uint64_t);

// A test value that differs for each sender, receiver and index, and is small enough to sum without overflow.
std::uint64_t word(std::uint64_t seed, std::size_t index) { return scramble(seed + index) >> 20; }

class PathTest {
 public:
  PathTest(Communicator& communicator, Seconds deadline, const std::function<void(const Fault&)>& announce)
      : communicator_(communicator), deadline_(deadline), announce_(announce) {}

  Fault run() {
    try {
      for (const int mask : pairing_masks(size_)) transfer(rank_ ^ mask);
      sum_words(5);
      sum_floats(outgoing_);
      begin("allocating a buffer");
      shared_ = communicator_.allocate(kBytes);
      sum_floats(shared_);
      broadcast();
    } catch (const GroupError& error) {
      const bool stalled = watch_.seconds() >= deadline_.count();
      note(stalled ? Fault::kStalled : Fault::kFailed, stalled ? text("for ", deadline_.count(), " s") : error.what());
    }
    return first_;
  }

 private:
  void begin(const char* call, int peer = -1) {
    current_ = {.kind = Fault::kStalled, .stage = current_.stage + 1, .peer = peer, .call = call};
    if (announce_) announce_(first_.kind == Fault::kNone ? current_ : first_);
    watch_ = {};
  }

  // Records the first fault. A rank that got wrong data goes on with the test, or the others would stall.
  void note(Fault::Kind kind, std::string detail) {
    if (first_.kind != Fault::kNone) return;
    first_ = current_;
    first_.kind = kind;
    first_.detail = std::move(detail);
  }

  template <class T, class Value>
  void fill(const Buffer& buffer, std::size_t count, Value value) {
    for (std::size_t index = 0; index < count; ++index) on_host_.as<T>()[index] = value(index);
    device_.copy(buffer.data(), on_host_.data(), count * sizeof(T));
  }

  template <class T, class Value>
  void check(const Buffer& buffer, std::size_t count, Value value) {
    device_.copy(on_host_.data(), buffer.data(), count * sizeof(T));
    communicator_.wait();
    std::size_t wrong = 0;
    for (std::size_t index = 0; index < count; ++index) wrong += on_host_.as<T>()[index] != value(index);
    if (wrong > 0) note(Fault::kWrongData, text(wrong, " of ", count, " values on rank ", rank_));
  }

  void transfer(int peer) {
    begin("the transfer", peer < size_ ? peer : -1);
    if (peer >= size_) return communicator_.exchange({}, {});
    const auto words = [](int from, int to) {
      return [seed = derive_seed(from, to)](std::size_t index) { return word(seed, index); };
    };
    fill<std::uint64_t>(outgoing_, kWords, words(rank_, peer));
    const Send send{peer, {outgoing_.data(), kBytes}};
    const Receive receive{peer, {incoming_.data(), kBytes}};
    communicator_.exchange({&send, 1}, {&receive, 1});
    check<std::uint64_t>(incoming_, kWords, words(peer, rank_));
  }

  void sum_words(std::size_t count) {
    begin("a short all-reduce");
    fill<std::uint64_t>(outgoing_, count, [&](std::size_t index) { return word(derive_seed(0, rank_), index); });
    communicator_.all_reduce(outgoing_.data(), count, DType::kInt64);
    check<std::uint64_t>(outgoing_, count, [&](std::size_t index) {
      std::uint64_t sum = 0;
      for (int rank = 0; rank < size_; ++rank) sum += word(derive_seed(0, rank), index);
      return sum;
    });
  }

  // The values are whole numbers whose sum stays below 2^24 in the largest group, so it is exact in any order.
  void sum_floats(const Buffer& buffer) {
    begin("a long all-reduce");
    constexpr std::size_t kCount = kBytes / sizeof(float);
    const auto weight_of = [](int rank) { return 1 + rank % 7; };
    const auto multiples = [](int weight) {
      return [weight](std::size_t index) { return static_cast<float>(weight * (1 + scramble(index) % 32)); };
    };
    int total = 0;
    for (int rank = 0; rank < size_; ++rank) total += weight_of(rank);
    fill<float>(buffer, kCount, multiples(weight_of(rank_)));
    communicator_.all_reduce(buffer.data(), kCount, DType::kFloat32);
    check<float>(buffer, kCount, multiples(total));
  }

  void broadcast() {
    begin("a broadcast");
    const auto words = [](int rank) {
      return [seed = derive_seed(1, rank, rank)](std::size_t index) { return word(seed, index); };
    };
    fill<std::uint64_t>(outgoing_, kWords, words(rank_));
    communicator_.broadcast({outgoing_.data(), kBytes}, size_ - 1);
    check<std::uint64_t>(outgoing_, kWords, words(size_ - 1));
  }

  Communicator& communicator_;
  Seconds deadline_;
  const std::function<void(const Fault&)>& announce_;
  int rank_ = communicator_.rank();
  int size_ = communicator_.size();
  Device& device_ = communicator_.device();
  Buffer on_host_ = device_.allocate_host(kBytes);
  Buffer outgoing_ = device_.allocate(kBytes);
  Buffer incoming_ = device_.allocate(kBytes);
  Buffer shared_;
  Fault current_;
  Fault first_;
  Stopwatch watch_;
};

}  // namespace

Fault test_paths(Communicator& communicator, Seconds deadline, const std::function<void(const Fault&)>& announce) {
  return PathTest{communicator, deadline, announce}.run();
}

}  // namespace lockstep
