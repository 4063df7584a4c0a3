#include "collectives/sparse/sparse_all_reduce.h"

#include <algorithm>
#include <stdexcept>

#include "base/text.h"
#include "collectives/sparse/shortcut.h"
#include "collectives/sparse/table_reducer.h"

namespace lockstep {
namespace {

// Between two ranks, hashed owners send at least what all-gather does, so counting by owner would be wasted.
std::optional<OwnerHash> possible_owners(SparseScheme scheme, int ranks) {
  const bool possible = scheme == SparseScheme::kHashedOwners ? ranks > 1 : scheme == SparseScheme::kAuto && ranks > 2;
  return possible ? std::optional<OwnerHash>{ranks} : std::nullopt;
}

std::unique_ptr<Shortcut> find_shortcut(Communicator& communicator, const std::vector<TableShape>& tables,
                                        const SparseOptions& options) {
  if (options.scheme != SparseScheme::kAuto) return nullptr;
  if (communicator.transport() == "shm") return make_in_place_shortcut(communicator, tables);
  return make_two_level_shortcut(communicator, tables, options);
}

}  // namespace

class SparseAllReduce::State {
 public:
  State(Communicator& communicator, const std::vector<TableShape>& tables, Link link, const SparseOptions& options)
      : communicator_(communicator),
        link_(link),
        scheme_(options.scheme),
        counts_(communicator, tables.size(), possible_owners(options.scheme, communicator.size())),
        round_(communicator),
        shortcut_(find_shortcut(communicator, tables, options)),
        results_(tables.size()),
        traffic_(tables.size()) {
    tables_.reserve(tables.size());
    for (const TableShape& table : tables)
      tables_.emplace_back(communicator, counts_, tables_.size(), table, options.bfloat16);
  }

  std::span<std::byte> room(std::size_t table) { return shortcut_ ? shortcut_->room(table) : std::span<std::byte>{}; }

  std::span<const Rows> reduce(std::span<const Rows> mine) {
    if (mine.size() != tables_.size()) {
      throw std::invalid_argument(text("sparse all-reduce: rank ", communicator_.rank(), " brings rows of ",
                                       mine.size(), " tables, not ", tables_.size()));
    }
    if (tables_.empty()) return {};

    counts_.share(mine);
    for (std::size_t i = 0; i < tables_.size(); ++i) tables_[i].plan(mine[i], scheme_, link_);
    if (shortcut_) take_shortcut();
    for (TableReducer& table : tables_) table.reserve();
    reserve_dense();

    push_and_merge();
    pull();
    reduce_dense(DType::kFloat32);
    reduce_dense(DType::kInt64);

    std::ranges::transform(tables_, results_.begin(), &TableReducer::result);
    std::ranges::transform(tables_, traffic_.begin(), &TableReducer::traffic);
    return results_;
  }

  [[nodiscard]] std::span<const SparseTraffic> traffic() const { return traffic_; }

 private:
  [[nodiscard]] bool any(SparseScheme scheme) const {
    return std::ranges::any_of(tables_, [&](const TableReducer& table) { return table.travels_by(scheme); });
  }

  template <class Body>
  void for_each(SparseScheme scheme, Body body) {
    for (TableReducer& table : tables_) {
      if (table.travels_by(scheme)) body(table);
    }
  }

  void take_shortcut() {
    sparse_.clear();
    for (std::size_t i = 0; i < tables_.size(); ++i) {
      if (!tables_[i].travels_by(SparseScheme::kAllGather) && !tables_[i].travels_by(SparseScheme::kHashedOwners))
        continue;
      sparse_.push_back({.index = i, .mine = tables_[i].mine(), .rows_of_rank = counts_.of(i).rows});
    }
    const bool taken = !sparse_.empty() && shortcut_->reduce(sparse_);
    for (const Shortcut::Table& each : sparse_) {
      TableReducer& table = tables_[each.index];
      taken ? table.adopt(each.sums, each.scheme, each.bytes_sent) : table.follow_moved(each.mine);
    }
  }

  void push_and_merge() {
    if (!any(SparseScheme::kAllGather) && !any(SparseScheme::kHashedOwners)) return;
    for_each(SparseScheme::kAllGather, [&](TableReducer& table) { table.push_to_all(round_); });
    for_each(SparseScheme::kHashedOwners, [&](TableReducer& table) { table.push_to_owners(round_); });
    round_.run();
    for_each(SparseScheme::kAllGather, [](TableReducer& table) { table.merge_all(); });
    for_each(SparseScheme::kHashedOwners, [](TableReducer& table) { table.merge_owned(); });
  }

  void pull() {
    if (!any(SparseScheme::kHashedOwners)) return;
    counts_.share_owned();
    for_each(SparseScheme::kHashedOwners, [&](TableReducer& table) { table.pull_from_owners(round_); });
    round_.run();
    for_each(SparseScheme::kHashedOwners, [](TableReducer& table) { table.finish_pull(); });
  }

  // Lays out the dense forms of one type end to end, each aligned to a cache line, calls `body(table, offset)` for
  // each, and returns their total bytes. The padding is summed and never read.
  template <class Body>
  std::size_t lay_out_dense(DType type, Body body) {
    constexpr std::size_t kAlignment = 64;
    std::size_t end = 0;
    for_each(SparseScheme::kDense, [&](TableReducer& table) {
      if (table.shape().type != type) return;
      const std::size_t start = (end + kAlignment - 1) / kAlignment * kAlignment;
      body(table, start);
      end = start + table.dense_bytes();
    });
    return end;
  }

  void reserve_dense() {
    const auto extent = [&](DType type) { return lay_out_dense(type, [](TableReducer&, std::size_t) {}); };
    const std::size_t bytes = std::max(extent(DType::kFloat32), extent(DType::kInt64));
    if (bytes <= dense_.size()) return;
    dense_ = {};
    dense_ = communicator_.allocate(bytes);
  }

  void reduce_dense(DType type) {
    const std::size_t bytes =
        lay_out_dense(type, [&](TableReducer& table, std::size_t at) { table.pack(dense_.data() + at); });
    if (bytes == 0) return;
    const std::uint64_t before = communicator_.bytes_sent();
    communicator_.all_reduce(dense_.data(), bytes / size_of(type), type);
    const auto sent = static_cast<double>(communicator_.bytes_sent() - before);
    lay_out_dense(type, [&](TableReducer& table, std::size_t at) {
      const double share = static_cast<double>(table.dense_bytes()) / static_cast<double>(bytes);
      table.unpack(dense_.data() + at, static_cast<std::uint64_t>(sent * share));
    });
  }

  Communicator& communicator_;
  Link link_;
  SparseScheme scheme_;
  RowCounts counts_;
  Round round_;
  std::unique_ptr<Shortcut> shortcut_;
  std::vector<Shortcut::Table> sparse_;
  std::vector<TableReducer> tables_;
  Buffer dense_;
  std::vector<Rows> results_;
  std::vector<SparseTraffic> traffic_;
};

SparseAllReduce::SparseAllReduce(Communicator& communicator, const std::vector<TableShape>& tables, Link link,
                                 SparseScheme scheme)
    : SparseAllReduce(communicator, tables, link, SparseOptions{.scheme = scheme}) {}

SparseAllReduce::SparseAllReduce(Communicator& communicator, const std::vector<TableShape>& tables, Link link,
                                 const SparseOptions& options)
    : state_(std::make_unique<State>(communicator, tables, link, options)) {}

SparseAllReduce::~SparseAllReduce() = default;

std::span<std::byte> SparseAllReduce::room(std::size_t table) { return state_->room(table); }

std::span<const Rows> SparseAllReduce::operator()(std::span<const Rows> mine) { return state_->reduce(mine); }

std::span<const SparseTraffic> SparseAllReduce::traffic() const { return state_->traffic(); }

}  // namespace lockstep
