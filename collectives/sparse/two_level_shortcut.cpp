// Hashed owners within each host, with one more stage in the middle: the nth ranks of all hosts sum what they own.
#include <map>

#include "collectives/sparse/shortcut.h"
#include "collectives/sparse/table_reducer.h"

namespace lockstep {
namespace {

// Some ranks of a group. They only exchange, which involves no other rank.
class Subgroup final : public Communicator {
 public:
  Subgroup(Communicator& whole, std::vector<int> members) : whole_(whole), members_(std::move(members)) {}

  [[nodiscard]] int rank() const override {
    return static_cast<int>(std::ranges::find(members_, whole_.rank()) - members_.begin());
  }
  [[nodiscard]] int size() const override { return static_cast<int>(members_.size()); }
  [[nodiscard]] Device& device() override { return whole_.device(); }
  [[nodiscard]] std::string transport() const override { return "part of " + whole_.transport(); }
  [[nodiscard]] std::string algorithm(std::size_t /*bytes*/) const override { return "none"; }
  [[nodiscard]] std::uint64_t bytes_sent() const override { return whole_.bytes_sent(); }

  void all_reduce(void* /*data*/, std::size_t /*count*/, DType /*type*/) override { refuse(); }
  void broadcast(std::span<std::byte> /*bytes*/, int /*root*/) override { refuse(); }
  void wait() override { whole_.wait(); }

  void exchange(std::span<const Send> sends, std::span<const Receive> receives) override {
    sends_.clear();
    receives_.clear();
    for (const auto& [to, bytes] : sends) sends_.push_back({members_[to], bytes});
    for (const auto& [from, bytes] : receives) receives_.push_back({members_[from], bytes});
    whole_.exchange(sends_, receives_);
  }

 private:
  [[noreturn]] static void refuse() { throw std::logic_error{"a subgroup can only exchange"}; }

  Communicator& whole_;
  std::vector<int> members_;
  std::vector<Send> sends_;
  std::vector<Receive> receives_;
};

class TwoLevelShortcut final : public Shortcut {
 public:
  TwoLevelShortcut(Subgroup host, Subgroup counterparts, const std::vector<TableShape>& tables, bool bfloat16)
      : host_(std::move(host)),
        counterparts_(std::move(counterparts)),
        counts_(host_, tables.size(), OwnerHash{host_.size(), kSalt}),
        round_(host_),
        across_(
            counterparts_, tables, Link{},
            SparseOptions{.scheme = counterparts_.size() == 2 ? SparseScheme::kAllGather : SparseScheme::kHashedOwners,
                          .bfloat16 = bfloat16}) {
    within_.reserve(tables.size());
    for (const TableShape& shape : tables) within_.emplace_back(host_, counts_, within_.size(), shape, false);
  }

  bool reduce(std::span<Table> tables) override {
    rows_.assign(within_.size(), {});
    for (const Table& table : tables) rows_[table.index] = table.mine;
    counts_.share(rows_);
    const auto for_each_touched = [&](const auto& body) {
      for (const Table& table : tables) {
        if (within_[table.index].travels_by(SparseScheme::kHashedOwners)) body(table.index);
      }
    };
    for (const Table& table : tables) {
      within_[table.index].plan(table.mine, SparseScheme::kHashedOwners, {});
      within_[table.index].reserve();
    }
    for_each_touched([&](std::size_t at) { within_[at].push_to_owners(round_); });
    round_.run();
    for_each_touched([&](std::size_t at) { rows_[at] = within_[at].merge_owned(); });

    const std::span<const Rows> owned = across_(rows_);
    for (const Table& table : tables) within_[table.index].replace_owned(owned[table.index], table.rows_of_rank);
    counts_.share_owned();
    for (const Table& table : tables) within_[table.index].pull_from_owners(round_);
    round_.run();
    for (Table& table : tables) {
      table.sums = within_[table.index].result();
      table.scheme = SparseScheme::kHashedOwners;
      table.bytes_sent = within_[table.index].traffic().bytes_sent + across_.traffic()[table.index].bytes_sent;
    }
    return true;
  }

 private:
  static constexpr std::uint64_t kSalt = kGoldenGamma;  // Or one rank's ids would all have the same owner across hosts.

  Subgroup host_;
  Subgroup counterparts_;
  RowCounts counts_;
  Round round_;
  SparseAllReduce across_;
  std::vector<TableReducer> within_;
  std::vector<Rows> rows_;
};

}  // namespace

std::unique_ptr<Shortcut> make_two_level_shortcut(Communicator& communicator, const std::vector<TableShape>& tables,
                                                  const SparseOptions& options) {
  std::map<int, std::vector<int>> hosts;
  for (int rank = 0; const int host : options.host_of_rank) hosts[host].push_back(rank++);
  if (hosts.size() < 2) return nullptr;
  const std::vector<int>& own = hosts.at(options.host_of_rank.at(communicator.rank()));
  const auto place = std::ranges::find(own, communicator.rank()) - own.begin();
  std::vector<int> counterparts;
  for (const auto& [host, ranks] : hosts) {
    if (ranks.size() != own.size() || ranks.size() == 1) return nullptr;
    counterparts.push_back(ranks[place]);
  }
  return std::make_unique<TwoLevelShortcut>(Subgroup{communicator, own}, Subgroup{communicator, counterparts}, tables,
                                            options.bfloat16);
}

}  // namespace lockstep
