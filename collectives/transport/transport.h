#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "collectives/communicator.h"

namespace lockstep {

// A send or a receive that has been started.
struct Transfer {
  int peer = 0;
  bool outgoing = false;
  std::uint64_t number = 0;  // Counts from 1 for each peer and direction. Zero stands for a transfer of nothing.
};

// Bytes between two different ranks. The nth send to a peer meets that peer's nth receive, which has the same size.
// Bytes are borrowed until the transfer has been waited for, or until any call throws GroupError.
class Transport {
 public:
  virtual ~Transport() = default;

  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual int size() const = 0;
  [[nodiscard]] virtual std::string name() const = 0;
  [[nodiscard]] std::uint64_t bytes_sent() const { return bytes_sent_; }

  [[nodiscard]] Transfer send(int to, std::span<const std::byte> bytes) {
    bytes_sent_ += bytes.size();
    return {to, true, bytes.empty() ? 0 : start_send(to, bytes)};
  }

  [[nodiscard]] Transfer receive(int from, std::span<std::byte> bytes) {
    return {from, false, bytes.empty() ? 0 : start_receive(from, bytes)};
  }

  // Moves every started transfer along until this one has finished, and those before it with its peer and direction.
  void wait(Transfer transfer) {
    if (transfer.number != 0) finish(transfer);
  }

  void exchange(std::span<const Send> sends, std::span<const Receive> receives) {
    started_.clear();
    for (const auto& [from, bytes] : receives) started_.push_back(receive(from, bytes));
    for (const auto& [to, bytes] : sends) started_.push_back(send(to, bytes));
    for (const Transfer& transfer : started_) wait(transfer);
  }

 private:
  virtual std::uint64_t start_send(int to, std::span<const std::byte> bytes) = 0;
  virtual std::uint64_t start_receive(int from, std::span<std::byte> bytes) = 0;
  virtual void finish(Transfer transfer) = 0;

  std::uint64_t bytes_sent_ = 0;
  std::vector<Transfer> started_;
};

}  // namespace lockstep
