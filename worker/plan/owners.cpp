#include "worker/plan/owners.h"

#include <algorithm>
#include <bit>
#include <map>
#include <tuple>

namespace lockstep {
namespace {

bool is_among(int rank, const std::vector<int>& ranks) { return std::ranges::count(ranks, rank) > 0; }

class Assignment {
 public:
  Assignment(const Owners& holders, std::span<const int> host_of_rank, int copies)
      : holders_(holders),
        host_of_(host_of_rank),
        shards_(static_cast<int>(holders.size())),
        owners_(holders.size()),
        load_(host_of_rank.size()),
        unpaired_(host_of_rank.size()),
        hosts_(std::ranges::max(host_of_rank) + 1) {
    for (int rank = 0; rank < std::ssize(host_of_); ++rank) {
      if (host_of_[rank] != kLeaving) staying_.push_back(rank);
    }
    const auto workers = static_cast<int>(staying_.size());
    copies_ = std::min(copies, workers);
    quota_ = ((shards_ * copies_) + workers - 1) / workers;
    for (const int rank : staying_) hosts_[host_of_[rank]].workers += 1;
    for (Host& host : hosts_) host.may_lack = shards_ - std::min(shards_, shards_ * copies_ * host.workers / workers);
  }

  Owners make() && {
    for (int shard = 0; shard < shards_; ++shard) keep_first(shard);
    for (int shard = 0; shard < shards_; ++shard) {
      if (owners_[shard].empty()) give(shard, *std::ranges::min_element(staying_, {}, by_load()));
    }
    if (copies_ == 1) return std::move(owners_);
    for (int shard = 0; shard < shards_; ++shard) keep_second(shard);
    for (int shard = 0; shard < shards_; ++shard) {
      if (owners_[shard].size() == 1) give(shard, best_second(shard));
    }
    return std::move(owners_);
  }

 private:
  struct Host {
    int workers = 0;
    int load = 0;
    int unpaired = 0;
    int may_lack = 0;  // How many more shards can do without this host, if it is to get its share with no pair on it.
  };

  struct ByLoad {
    const std::vector<int>& load;
    int operator()(int rank) const { return load[rank]; }
  };
  [[nodiscard]] ByLoad by_load() const { return {load_}; }
  [[nodiscard]] bool has_room(int rank) const { return host_of_[rank] != kLeaving && load_[rank] < quota_; }

  void give(int shard, int rank) {
    std::vector<int>& owners = owners_[shard];
    owners.push_back(rank);
    ++load_[rank];
    ++hosts_[host_of_[rank]].load;
    const int change = owners.size() == 1 ? 1 : -1;
    unpaired_[owners.front()] += change;
    hosts_[host_of_[owners.front()]].unpaired += change;
    for (int host = 0; owners.size() == 2 && host < std::ssize(hosts_); ++host) {
      if (host != host_of_[owners.front()] && host != host_of_[rank]) --hosts_[host].may_lack;
    }
  }

  void keep_first(int shard) {
    std::vector<int> able = holders_[shard];
    std::erase_if(able, [this](int rank) { return !has_room(rank); });
    if (!able.empty()) give(shard, *std::ranges::min_element(able, {}, by_load()));
  }

  void keep_second(int shard) {
    const int first = owners_[shard].front();
    for (const int rank : holders_[shard]) {
      if (rank == first || !has_room(rank)) continue;
      const bool is_everyones_host = hosts_[host_of_[rank]].workers == std::ssize(staying_);
      bool keeps = host_of_[rank] != host_of_[first] || is_everyones_host;
      for (int host = 0; keeps && host < std::ssize(hosts_); ++host) {
        keeps = host == host_of_[first] || host == host_of_[rank] || hosts_[host].may_lack > 0;
      }
      if (keeps) return give(shard, rank);
    }
  }

  // Whoever has the most room and the most shards of its own to pair is the likeliest to be left without a partner.
  [[nodiscard]] int best_second(int shard) const {
    const int first = owners_[shard].front();
    return *std::ranges::max_element(staying_, {}, [&](int rank) {
      const Host& host = hosts_[host_of_[rank]];
      return std::tuple{rank != first,
                        has_room(rank),
                        host_of_[rank] != host_of_[first],
                        is_among(rank, holders_[shard]) && host_of_[rank] == host_of_[first],
                        (host.workers * quota_) - host.load + host.unpaired,
                        unpaired_[rank] - load_[rank]};
    });
  }

  const Owners& holders_;
  std::span<const int> host_of_;
  int shards_;
  int copies_ = 0;
  int quota_ = 0;
  Owners owners_;
  std::vector<int> staying_;
  std::vector<int> load_;
  std::vector<int> unpaired_;  // By rank: the shards of which it is so far the only owner.
  std::vector<Host> hosts_;
};

}  // namespace

int shard_count_for(int workers) {
  constexpr unsigned kMost = 1024;  // Each is a file, and every worker reads the headers of all.
  return static_cast<int>(std::min(std::bit_ceil(8U * static_cast<unsigned>(workers)), kMost));
}

std::vector<int> number_hosts(std::span<const std::string> host_of_rank) {
  std::map<std::string, int> numbers;
  std::vector<int> numbered;
  for (const std::string& host : host_of_rank) numbered.push_back(numbers.emplace(host, numbers.size()).first->second);
  return numbered;
}

Owners assign_owners(const Owners& holders, std::span<const int> host_of_rank, int copies) {
  return Assignment{holders, host_of_rank, copies}.make();
}

Owners with_even_primaries(Owners owners, int ranks) {
  // A rank's lead is the shards that it is the primary of, less those that it has left to the other owner.
  std::vector<int> lead(ranks);
  for (const std::vector<int>& each : owners) {
    if (each.size() == 1) lead[each.front()] += 1;
  }
  for (std::vector<int>& each : owners) {
    if (each.size() < 2) continue;
    std::ranges::sort(each, {}, [&](int rank) { return std::pair{lead[rank], rank}; });
    ++lead[each[0]];
    --lead[each[1]];
  }
  return owners;
}

std::vector<ShardMove> next_moves(const Owners& now, const Owners& wanted, int ranks) {
  std::vector<ShardMove> moves;
  std::vector<bool> sends(ranks);
  std::vector<bool> receives(ranks);
  for (const bool too_few : {true, false}) {
    for (int shard = 0; shard < std::ssize(now); ++shard) {
      if ((now[shard].size() < wanted[shard].size()) != too_few) continue;
      const auto from = std::ranges::find_if(now[shard], [&](int rank) { return !sends[rank]; });
      const auto to =
          std::ranges::find_if(wanted[shard], [&](int rank) { return !receives[rank] && !is_among(rank, now[shard]); });
      if (from == now[shard].end() || to == wanted[shard].end()) continue;
      sends[*from] = receives[*to] = true;
      moves.push_back({shard, *from, *to});
    }
  }
  return moves;
}

Owners without_surplus(Owners now, const Owners& wanted) {
  for (std::size_t shard = 0; shard < now.size(); ++shard) {
    if (now[shard].size() <= wanted[shard].size()) continue;
    std::ranges::stable_partition(now[shard], [&](int rank) { return is_among(rank, wanted[shard]); });
    now[shard].resize(wanted[shard].size());
  }
  return now;
}

}  // namespace lockstep
