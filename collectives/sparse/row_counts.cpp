#include "collectives/sparse/row_counts.h"

namespace lockstep {
namespace {

constexpr std::size_t kWord = sizeof(std::int64_t);

}  // namespace

RowCounts::RowCounts(Communicator& communicator, std::size_t tables, std::optional<OwnerHash> owners)
    : communicator_(communicator),
      round_(communicator),
      tables_(tables),
      ranks_(static_cast<std::size_t>(communicator.size())),
      owners_(owners),
      rows_(tables_ * ranks_),
      owned_(tables_ * ranks_) {
  if (tables == 0) return;
  Device& device = communicator.device();
  on_device_ = device.allocate(union_at(tables) * kWord);
  on_host_ = device.allocate_host(on_device_.size());
  device.zero(on_device_.data(), on_device_.size());
}

void RowCounts::share(std::span<const Rows> mine) {
  Device& device = communicator_.device();
  auto* words = on_device_.as<std::int64_t>();
  for (std::size_t table = 0; table < tables_; ++table) {
    set_own_count(table, mine[table]);
    if (!owners_) continue;
    std::int64_t* to_owner = words + to_owner_at(table);
    if (mine[table].capacity == 0) {
      device.zero(to_owner, ranks_ * kWord);
    } else {
      device.rows().count_by_owner(to_owner, mine[table], *owners_);
    }
    round_.for_each_peer([&](int peer) {
      round_.send(peer, to_owner + peer, kWord);
      round_.receive(peer, words + from_rank_at(table) + peer, kWord);
    });
  }
  all_gather_and_read(rows_);
}

TableCounts RowCounts::of(std::size_t table) const {
  const auto* words = on_host_.as<std::int64_t>();
  return {.rows = std::span{rows_}.subspan(table * ranks_, ranks_),
          .to_owner = {words + to_owner_at(table), ranks_},
          .from_rank = {words + from_rank_at(table), ranks_},
          .last_union = words[union_at(table)]};
}

void RowCounts::share_owned() { all_gather_and_read(owned_); }

std::span<const std::int64_t> RowCounts::owned(std::size_t table) const {
  return std::span{owned_}.subspan(table * ranks_, ranks_);
}

std::int64_t* RowCounts::union_count(std::size_t table) const {
  return on_device_.as<std::int64_t>() + union_at(table);
}

void RowCounts::set_union(std::size_t table, std::int64_t rows) {
  std::int64_t* staged = on_host_.as<std::int64_t>() + union_at(table);
  *staged = rows;
  communicator_.device().copy(union_count(table), staged, kWord);
}

void RowCounts::set_own_count(std::size_t table, const Rows& rows) {
  std::int64_t* count = on_device_.as<std::int64_t>() + gathered_at(communicator_.rank()) + table;
  if (rows.capacity == 0) {
    communicator_.device().zero(count, kWord);
  } else {
    communicator_.device().copy(count, rows.count, kWord);
  }
}

void RowCounts::all_gather_and_read(std::vector<std::int64_t>& by_table) {
  auto* words = on_device_.as<std::int64_t>();
  round_.for_each_peer([&](int peer) {
    round_.send(peer, words + gathered_at(communicator_.rank()), tables_ * kWord);
    round_.receive(peer, words + gathered_at(peer), tables_ * kWord);
  });
  round_.run();
  communicator_.device().copy(on_host_.data(), words, on_device_.size());
  communicator_.wait();
  const auto* by_rank = on_host_.as<std::int64_t>();
  for (std::size_t rank = 0; rank < ranks_; ++rank) {
    for (std::size_t table = 0; table < tables_; ++table) by_table[table * ranks_ + rank] = *by_rank++;
  }
}

}  // namespace lockstep
