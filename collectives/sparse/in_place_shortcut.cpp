// A row that several ranks have is summed, by its hashed owner and in rank order, into the first of their copies. After
// a barrier, each rank copies the rows of which it does not have the first copy.
#include <cstring>

#include "collectives/host_values.h"
#include "collectives/sparse/round.h"
#include "collectives/sparse/shortcut.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/row_index.h"
#include "kernels/cpu/sum.h"

namespace lockstep {
namespace {

class InPlaceTable {
 public:
  InPlaceTable(Communicator& communicator, TableShape shape)
      : communicator_(communicator), shape_(shape), peers_(communicator.size()) {}

  [[nodiscard]] std::span<std::byte> room() {
    outgrown_ = {};
    return {room_.data(), room_.size()};
  }

  // The rows are in place before their ids leave, so a peer that has the ids may read them.
  void offer(const Shortcut::Table& table, Round& round) {
    if (own_bytes(table) <= room_.size()) place(table, room_);
    round.for_each_peer([&](int peer) {
      peers_[peer].ids.resize(table.rows_of_rank[peer]);
      round.send(peer, table.mine.ids, table.mine.capacity * sizeof(std::int64_t));
      round.receive(peer, peers_[peer].ids.data(), peers_[peer].ids.size() * sizeof(std::int64_t));
    });
  }

  // Returns whether the rows had to move to a larger room, which all ranks find alike.
  bool unite(Shortcut::Table& table) {
    peers_[communicator_.rank()].ids.assign(table.mine.ids, table.mine.ids + table.mine.capacity);
    index_.clear();
    for (int step = 0; step < communicator_.size(); ++step) {
      Peer& peer = peers_[(communicator_.rank() + step) % communicator_.size()];
      peer.rows.resize(peer.ids.size());
      if (const std::size_t most = index_.size() + peer.ids.size(); index_.capacity() < most)
        index_.grow(most + (most / 4));
      index_.find_or_add(peer.ids, peer.rows.data());
    }
    count_ = static_cast<std::int64_t>(index_.size());
    if (index_.size() * shape_.row_bytes() <= room_.size()) return false;
    Buffer larger = communicator_.allocate(std::min(count_ + (count_ / 4), shape_.rows) * shape_.row_bytes());
    place(table, larger);
    outgrown_ = std::exchange(room_, std::move(larger));
    table.mine.values = room_.data();
    return true;
  }

  // False if the rooms are not shared.
  bool find_copies(const Shortcut::Table& table) {
    const std::vector<std::byte*> rooms = communicator_.copies_of(room_.data(), own_bytes(table));
    first_copies_.assign(index_.size(), nullptr);
    additions_.clear();
    for (std::size_t rank = 0; rank < rooms.size(); ++rank) {
      const Peer& peer = peers_[rank];
      for (std::size_t at = 0; at < peer.rows.size(); ++at) {
        std::byte* const copy = rooms[rank] + (at * shape_.row_bytes());
        if (std::byte*& first = first_copies_[peer.rows[at]]; first == nullptr) {
          first = copy;
        } else if (owner_of(peer.ids[at], communicator_.size()) == communicator_.rank()) {
          additions_.emplace_back(first, copy);
        }
      }
    }
    return !rooms.empty();
  }

  void sum_owned() {
    for (std::size_t at = 0; at < additions_.size(); ++at) {
      const auto [into, from] = additions_[std::min(at + rows_ahead_, additions_.size() - 1)];
      for (const std::byte* row : {into, from}) prefetch_row(row, shape_.row_bytes());
      cpu_add(additions_[at].first, additions_[at].second, shape_.width, shape_.type);
    }
  }

  void collect(Shortcut::Table& table) {
    const std::size_t bytes = shape_.row_bytes();
    const auto own = [&](std::size_t row) { return room_.data() + (row * bytes); };
    for (std::size_t row = 0; row < first_copies_.size(); ++row) {
      const std::size_t ahead = std::min(row + rows_ahead_, first_copies_.size() - 1);
      if (first_copies_[ahead] != own(ahead)) {
        for (const std::byte* each : {first_copies_[ahead], own(ahead)}) prefetch_row(each, bytes);
      }
      if (first_copies_[row] != own(row)) std::memcpy(own(row), first_copies_[row], bytes);
    }
    table.sums = {index_.ids(), room_.data(), &count_, index_.size()};
    table.bytes_sent = (communicator_.size() - 1) * table.mine.capacity * (sizeof(std::int64_t) + bytes);
  }

 private:
  struct Peer {
    std::vector<std::int64_t> ids;
    std::vector<RowIndex::Row> rows;  // Where each is in this rank's result.
  };

  [[nodiscard]] std::size_t own_bytes(const Shortcut::Table& table) const {
    return table.mine.capacity * shape_.row_bytes();
  }

  void place(const Shortcut::Table& table, const Buffer& room) const {
    if (table.mine.values != room.data()) communicator_.device().copy(room.data(), table.mine.values, own_bytes(table));
  }

  Communicator& communicator_;
  TableShape shape_;
  std::size_t rows_ahead_ = rows_ahead(shape_.row_bytes());
  std::vector<Peer> peers_;
  Buffer room_;      // This rank's rows, then those that only its peers have.
  Buffer outgrown_;  // The caller's merger points into it until it asks for the room again.
  RowIndex index_;
  std::int64_t count_ = 0;
  std::vector<std::byte*> first_copies_;  // By row of the result.
  std::vector<std::pair<std::byte*, std::byte*>> additions_;
};

class InPlaceShortcut final : public Shortcut {
 public:
  InPlaceShortcut(Communicator& communicator, const std::vector<TableShape>& tables)
      : round_(communicator), host_(communicator) {
    tables_.reserve(tables.size());
    for (const TableShape& shape : tables) tables_.emplace_back(communicator, shape);
  }

  [[nodiscard]] std::span<std::byte> room(std::size_t table) override { return tables_[table].room(); }

  bool reduce(std::span<Table> tables) override {
    if (!is_shared_) return false;
    for (const Table& table : tables) tables_[table.index].offer(table, round_);
    round_.run();
    bool moved = false;
    for (Table& table : tables) moved |= tables_[table.index].unite(table);
    if (moved) host_.barrier();
    // The system may have refused shared memory for any of the rooms, so none is written before all are known.
    for (const Table& table : tables) is_shared_ = is_shared_ && tables_[table.index].find_copies(table);
    if (!is_shared_) return false;
    for (const Table& table : tables) tables_[table.index].sum_owned();
    host_.barrier();
    for (Table& table : tables) tables_[table.index].collect(table);
    host_.barrier();  // The caller may now write its room again.
    return true;
  }

 private:
  Round round_;
  HostValues host_;
  std::vector<InPlaceTable> tables_;
  bool is_shared_ = true;
};

}  // namespace

std::unique_ptr<Shortcut> make_in_place_shortcut(Communicator& communicator, const std::vector<TableShape>& tables) {
  return std::make_unique<InPlaceShortcut>(communicator, tables);
}

}  // namespace lockstep
