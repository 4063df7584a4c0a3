#include "worker/shards/row_exchange.h"

#include <cstring>

#include "kernels/cpu/memory.h"

namespace lockstep {
namespace {

// What a rank tells another about one table, before the ids.
struct IdCounts {
  std::size_t served = 0;
  std::size_t all = 0;
  bool is_complete = false;
};

// A table's part of a parcel of gradients: a count, and room for an id and a row for each id that was asked for.
struct GradientPart {
  static constexpr std::size_t kLine = 64;
  static std::size_t header_bytes(std::size_t room) {
    return (((room + 1) * sizeof(std::int64_t)) + kLine - 1) / kLine * kLine;
  }
  static std::size_t bytes(std::size_t room, TableShape shape) {
    return room == 0 ? 0 : header_bytes(room) + (room * shape.row_bytes());
  }

  GradientPart(std::byte* start, std::size_t room)
      : count(reinterpret_cast<std::int64_t*>(start)), ids(count + 1), values(start + header_bytes(room)) {}

  std::int64_t* count;
  std::int64_t* ids;
  std::byte* values;
};

}  // namespace

void RowRequest::clear() {
  for (OfTable& table : tables) table.wanted.clear();
}

void RowRequest::declare(std::span<const at::Tensor> ids_by_table) {
  for (std::size_t at = 0; at < tables.size(); ++at) tables[at].wanted.insert_all(span_of_ids(ids_by_table[at]));
}

RowExchange::RowExchange(ShardedState& state, ShardGroup& group, Communicator& communicator)
    : state_(state),
      group_(group),
      rank_(communicator.rank()),
      ranks_(communicator.size()),
      table_count_(state.tables().size()),
      exchange_(group.exchange()),
      out_(state.host()),
      in_(state.host()),
      mirrored_(table_count_, std::vector<std::vector<std::int64_t>>(ranks_)),
      rows_asked_(state.count()) {}

const std::vector<int>& RowExchange::owners_of(std::int64_t id) const {
  return group_.owners()[owner_of(id, state_.count())];
}

// A worker serves itself where it can. Otherwise odd and even ranks ask different owners, which halves a hot row's
// load.
void RowExchange::sort_by_owner(RowRequest::OfTable& table, std::vector<std::vector<std::int64_t>>& mirrored,
                                Use use) const {
  table.peers.resize(ranks_);
  for (RowRequest::Peer& peer : table.peers) peer.awaited.clear();
  for (std::vector<std::int64_t>& ids : mirrored) ids.clear();
  for (std::uint32_t position = 0; const std::int64_t id : table.wanted.ids()) {
    const std::vector<int>& owners = owners_of(id);
    const bool first_serves = owners.front() == rank_ || (owners.back() != rank_ && rank_ % 2 == 0);
    table.peers[first_serves ? owners.front() : owners.back()].awaited.push_back(position++);
    if (use == Use::kTraining && owners.size() > 1)
      mirrored[first_serves ? owners.back() : owners.front()].push_back(id);
  }
  for (int rank = 0; rank < ranks_; ++rank)
    table.peers[rank].ids_sent = table.peers[rank].awaited.size() + mirrored[rank].size();
}

bool RowExchange::ask(RowRequest& request, Use use, bool is_complete) {
  for (Parcels* parcels : {&out_, &in_})
    parcels->lay_out(ranks_, 1, [&](int, std::size_t) { return table_count_ * sizeof(IdCounts); });
  for (std::size_t at = 0; RowRequest::OfTable& table : request.tables) {
    sort_by_owner(table, mirrored_[at], use);
    for (int rank = 0; const RowRequest::Peer& peer : table.peers)
      out_.at<IdCounts>(rank++, 0)[at] = {peer.awaited.size(), peer.ids_sent, is_complete};
    // A tensor that still borrows the old rows keeps them.
    const std::size_t bytes =
        std::max<std::size_t>(table.wanted.size(), 1) * state_.tables()[at++].table().options().width * sizeof(float);
    if (!table.rows || table.rows->size() < bytes)
      table.rows = std::make_shared<Buffer>(state_.host().allocate(bytes + (bytes / 8)));
  }
  exchange_(out_, in_);
  for (int rank = 0; rank < ranks_; ++rank) {
    for (std::size_t at = 0; RowRequest::OfTable& table : request.tables) {
      const IdCounts counts = in_.at<IdCounts>(rank, 0)[at++];
      is_complete &= counts.is_complete;
      table.peers[rank].owed.resize(counts.served);
      table.peers[rank].ids_received = counts.all;
    }
  }
  if (!is_complete) return false;

  out_.lay_out(ranks_, table_count_, [&](int rank, std::size_t at) {
    return request.tables[at].peers[rank].ids_sent * sizeof(std::int64_t);
  });
  in_.lay_out(ranks_, table_count_, [&](int rank, std::size_t at) {
    return request.tables[at].peers[rank].ids_received * sizeof(std::int64_t);
  });
  for (std::size_t at = 0; at < table_count_; ++at) {
    const RowRequest::OfTable& table = request.tables[at];
    for (int rank = 0; rank < ranks_; ++rank) {
      auto* ids = out_.at<std::int64_t>(rank, at);
      for (const std::uint32_t position : table.peers[rank].awaited) *ids++ = table.wanted.ids()[position];
      std::ranges::copy(mirrored_[at][rank], ids);
    }
  }
  exchange_(out_, in_);
  for (std::size_t at = 0; RowRequest::OfTable& table : request.tables) {
    table.asked.clear();
    for (int rank = 0; RowRequest::Peer& peer : table.peers) {
      const auto* const ids = in_.at<std::int64_t>(rank++, at);
      std::copy_n(ids, peer.owed.size(), peer.owed.begin());
      table.asked.insert(table.asked.end(), ids, ids + peer.ids_received);
    }
    if (use == Use::kTraining) {
      for (const std::int64_t id : table.asked) ++rows_asked_[owner_of(id, state_.count())];
    }
    ++at;
  }
  return true;
}

// The owners hold back each row that the running step may update, so no row is stale and none is sent twice.
void RowExchange::deliver_unaffected(RowRequest& request, const RowRequest& running) {
  out_.lay_out(ranks_, table_count_,
               [&](int rank, std::size_t at) { return request.tables[at].peers[rank].owed.size(); });
  in_.lay_out(ranks_, table_count_,
              [&](int rank, std::size_t at) { return request.tables[at].peers[rank].awaited.size(); });
  for (std::size_t at = 0; at < table_count_; ++at) {
    affected_.clear();
    affected_.insert_all(running.tables[at].asked);
    for (int rank = 0; rank < ranks_; ++rank) {
      for (auto* held_back = out_.at<bool>(rank, at); const std::int64_t id : request.tables[at].peers[rank].owed)
        *held_back++ = affected_.find(id) != IdIndex::kAbsent;
    }
  }
  exchange_(out_, in_);

  const auto take_unaffected = [](auto& list, const bool* held_back, auto& taken) {
    std::size_t kept = 0;
    for (const auto entry : list) *held_back++ ? void(list[kept++] = entry) : taken.push_back(entry);
    list.resize(kept);
  };
  std::vector now(table_count_, std::vector<RowRequest::Peer>(ranks_));
  Lists lists;
  for (std::size_t at = 0; at < table_count_; ++at) {
    for (int rank = 0; rank < ranks_; ++rank) {
      RowRequest::Peer& peer = request.tables[at].peers[rank];
      take_unaffected(peer.owed, out_.at<bool>(rank, at), now[at][rank].owed);
      take_unaffected(peer.awaited, in_.at<bool>(rank, at), now[at][rank].awaited);
    }
    lists.push_back(&now[at]);
  }
  send_rows(request, lists, {});
}

void RowExchange::deliver(RowRequest& request, Averaging averaging) {
  Lists lists;
  for (RowRequest::OfTable& table : request.tables) lists.push_back(&table.peers);
  send_rows(request, lists, averaging);
}

void RowExchange::send_rows(RowRequest& request, const Lists& lists, Averaging averaging) {
  const auto row_bytes = [this](int rank, std::size_t at) {
    return rank == rank_ ? 0 : state_.tables()[at].table().options().width * sizeof(float);
  };
  out_.lay_out(ranks_, table_count_,
               [&](int rank, std::size_t at) { return (*lists[at])[rank].owed.size() * row_bytes(rank, at); });
  in_.lay_out(ranks_, table_count_,
              [&](int rank, std::size_t at) { return (*lists[at])[rank].awaited.size() * row_bytes(rank, at); });
  for (std::size_t at = 0; at < table_count_; ++at) {
    for (int rank = 0; const RowRequest::Peer& peer : *lists[at]) {
      const bool is_own = rank == rank_;
      state_.tables()[at].read(peer.owed, is_own ? request.tables[at].rows->as<float>() : out_.at<float>(rank, at),
                               is_own ? peer.awaited.data() : nullptr, averaging);
      ++rank;
    }
  }
  exchange_(out_, in_);
  for (std::size_t at = 0; at < table_count_; ++at) {
    std::byte* const rows = request.tables[at].rows->data();
    for (int rank = 0; rank < ranks_; ++rank) {
      const std::size_t bytes = row_bytes(rank, at);
      if (bytes == 0) continue;
      for (const auto* row = in_.at<std::byte>(rank, at); const std::uint32_t position : (*lists[at])[rank].awaited)
        std::memcpy(rows + (position * bytes), std::exchange(row, row + bytes), bytes);
    }
  }
}

void RowExchange::push(const RowRequest& request, std::span<const RowGradient> gradients) {
  const auto shape = [this](std::size_t at) { return state_.tables()[at].sums_shape(); };
  out_.lay_out(ranks_, table_count_, [&](int rank, std::size_t at) {
    return GradientPart::bytes(request.tables[at].peers[rank].ids_sent, shape(at));
  });
  in_.lay_out(ranks_, table_count_, [&](int rank, std::size_t at) {
    return rank == rank_ ? 0 : GradientPart::bytes(request.tables[at].peers[rank].ids_received, shape(at));
  });
  std::vector<GradientPart> parts;
  for (std::size_t at = 0; const RowRequest::OfTable& table : request.tables) {
    parts.clear();
    for (int rank = 0; const RowRequest::Peer& peer : table.peers) {
      parts.emplace_back(out_.at<std::byte>(rank++, at), peer.ids_sent);
      if (peer.ids_sent > 0) *parts.back().count = 0;
    }
    const std::size_t bytes = shape(at).row_bytes();
    for (const std::byte* row = gradients[at].values; const std::int64_t position : gradients[at].positions) {
      const std::int64_t id = table.wanted.ids()[position];
      for (const int owner : owners_of(id)) {
        const GradientPart& part = parts[owner];
        std::memcpy(part.values + (*part.count * bytes), row, bytes);
        part.ids[(*part.count)++] = id;
      }
      row += bytes;
    }
    ++at;
  }
  exchange_(out_, in_);
  for (std::size_t at = 0; TableShards& table : state_.tables()) {
    table.sums().clear();
    for (int rank = 0; rank < ranks_; ++rank) {
      const std::size_t room = request.tables[at].peers[rank].ids_received;
      if (room == 0) continue;
      const GradientPart part{(rank == rank_ ? out_ : in_).at<std::byte>(rank, at), room};
      table.sums().add(part.ids, part.values, static_cast<std::size_t>(*part.count));
    }
    ++at;
  }
}

}  // namespace lockstep
