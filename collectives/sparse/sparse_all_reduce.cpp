#include "collectives/sparse/sparse_all_reduce.h"

#include <algorithm>
#include <stdexcept>

#include "base/text.h"
#include "collectives/sparse/table_reducer.h"

namespace lockstep {
namespace {

// Between two ranks, hashed owners send at least what all-gather does, so counting by owner would be wasted.
bool may_use_owners(SparseScheme scheme, int ranks) {
  return scheme == SparseScheme::kHashedOwners ? ranks > 1 : scheme == SparseScheme::kAuto && ranks > 2;
}

}  // namespace

class SparseAllReduce::State {
 public:
  State(Communicator& communicator, const std::vector<TableShape>& tables, Link link, SparseScheme scheme)
      : communicator_(communicator),
        link_(link),
        scheme_(scheme),
        counts_(communicator, tables.size(), may_use_owners(scheme, communicator.size())),
        round_(communicator),
        results_(tables.size()),
        traffic_(tables.size()) {
    tables_.reserve(tables.size());
    for (const TableShape& table : tables) tables_.emplace_back(communicator, counts_, tables_.size(), table);
  }

  std::span<const Rows> reduce(std::span<const Rows> mine) {
    if (mine.size() != tables_.size()) {
      throw std::invalid_argument(text("sparse all-reduce: rank ", communicator_.rank(), " brings rows of ",
                                       mine.size(), " tables, not ", tables_.size()));
    }
    if (tables_.empty()) return {};

    counts_.share(mine);
    for (std::size_t i = 0; i < tables_.size(); ++i) tables_[i].plan(mine[i], scheme_, link_);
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
  std::vector<TableReducer> tables_;
  Buffer dense_;
  std::vector<Rows> results_;
  std::vector<SparseTraffic> traffic_;
};

SparseAllReduce::SparseAllReduce(Communicator& communicator, const std::vector<TableShape>& tables, Link link,
                                 SparseScheme scheme)
    : state_(std::make_unique<State>(communicator, tables, link, scheme)) {}

SparseAllReduce::~SparseAllReduce() = default;

std::span<const Rows> SparseAllReduce::operator()(std::span<const Rows> mine) { return state_->reduce(mine); }

std::span<const SparseTraffic> SparseAllReduce::traffic() const { return state_->traffic(); }

}  // namespace lockstep
