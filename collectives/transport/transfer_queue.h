#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace lockstep {

// The unfinished transfers with one peer in one direction, oldest first. Unlike a deque, it stops allocating once it
// has seen its longest backlog.
template <class Item>
class TransferQueue {
 public:
  // Returns the transfer's number.
  std::uint64_t push(Item item) {
    items_.push_back(item);
    return finished_ + pending().size();
  }

  void pop() {
    ++finished_;
    if (2 * ++head_ < items_.size()) return;
    items_.erase(items_.begin(), items_.begin() + static_cast<std::ptrdiff_t>(head_));
    head_ = 0;
  }

  [[nodiscard]] bool empty() const { return items_.empty(); }
  [[nodiscard]] Item& front() { return items_[head_]; }
  [[nodiscard]] std::span<Item> pending() { return std::span{items_}.subspan(head_); }
  [[nodiscard]] bool has_finished(std::uint64_t number) const { return finished_ >= number; }

 private:
  std::vector<Item> items_;
  std::size_t head_ = 0;
  std::uint64_t finished_ = 0;
};

}  // namespace lockstep
