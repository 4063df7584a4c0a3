#pragma once

#include <span>
#include <vector>

#include "kernels/device.h"

namespace lockstep {

// Device memory for rows of one table, cut into consecutive parts. It only grows, and with room to spare, so that
// counts which vary a little from step to step cause no allocation.
class RowStore {
 public:
  RowStore(Device& device, TableShape table) : device_(device), row_bytes_(table.row_bytes()) {}

  // Makes a part of each size, but an empty one in place of part `except`. Earlier contents are lost.
  void cut(std::span<const std::int64_t> sizes, int except = -1) {
    starts_.assign(1, 0);
    for (int part = 0; const std::int64_t size : sizes) {
      starts_.push_back(starts_.back() + (part++ == except ? 0 : static_cast<std::size_t>(size)));
    }
    if (starts_.back() * sizeof(std::int64_t) <= ids_.size()) return;
    const std::size_t rows = starts_.back() + starts_.back() / 4;
    ids_ = {};
    values_ = {};
    values_ = device_.allocate(rows * row_bytes_);
    ids_ = device_.allocate(rows * sizeof(std::int64_t));
    // Zeroing takes the page faults now, rather than in some later step.
    for (const Buffer* buffer : {&values_, &ids_}) device_.zero(buffer->data(), buffer->size());
  }

  [[nodiscard]] RowSpan part(int index) const {
    const auto at = static_cast<std::size_t>(index);
    return between(starts_[at], starts_[at + 1]);
  }
  [[nodiscard]] RowSpan all() const { return between(0, starts_.back()); }

 private:
  [[nodiscard]] RowSpan between(std::size_t start, std::size_t end) const {
    return {ids_.as<std::int64_t>() + start, values_.data() + start * row_bytes_, end - start};
  }

  Device& device_;
  std::size_t row_bytes_;
  std::vector<std::size_t> starts_;
  Buffer ids_;
  Buffer values_;
};

}  // namespace lockstep
