#pragma once

#include <vector>

#include "collectives/communicator.h"

namespace lockstep {

// Collects transfers, of one table or many, into one exchange. The lists keep their memory from step to step.
class Round {
 public:
  explicit Round(Communicator& communicator) : communicator_(communicator) {}

  // Each rank starts at its own neighbour, so that they do not all send to the same peer at once.
  template <class Body>
  void for_each_peer(Body body) const {
    const int ranks = communicator_.size();
    for (int step = 1; step < ranks; ++step) body((communicator_.rank() + step) % ranks);
  }

  void send(int to, const void* data, std::size_t bytes) {
    if (bytes != 0) sends_.push_back({to, {static_cast<const std::byte*>(data), bytes}});
  }

  void receive(int from, void* data, std::size_t bytes) {
    if (bytes != 0) receives_.push_back({from, {static_cast<std::byte*>(data), bytes}});
  }

  void run() {
    communicator_.exchange(sends_, receives_);
    sends_.clear();
    receives_.clear();
  }

 private:
  Communicator& communicator_;
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
};

}  // namespace lockstep
