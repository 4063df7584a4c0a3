#include "worker/task/table.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/embedding.h>
#include <ATen/ops/embedding_bag.h>
#include <ATen/ops/empty.h>

#include <cmath>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace lockstep {
namespace {

class WholeTable final : public RowSource {
 public:
  explicit WholeTable(at::Tensor weight) : weight_(std::move(weight)) {}
  Lookup find(const at::Tensor& ids) override { return {weight_, ids}; }

 private:
  at::Tensor weight_;
};

}  // namespace

// Stored runs depend on these bits, since a row that was never updated is not saved.
void FirstValues::write(float* row, std::int64_t id, std::int64_t width) const {
  Random random{derive_seed(seed, id)};
  const float unit = bound * 0x1p-23F;
  const auto value = [unit](std::uint64_t bits) {
    return static_cast<float>(static_cast<std::int32_t>(bits) >> 8) * unit;
  };
  for (std::int64_t at = 0; at < width; at += 2) {
    const std::uint64_t bits = random.next();
    row[at] = value(bits);
    if (at + 1 < width) row[at + 1] = value(bits >> 32);
  }
}

at::Tensor FirstValues::rows(const at::Tensor& ids, std::int64_t width) const {
  at::Tensor made = at::empty({ids.numel(), width}, at::kFloat);
  for (auto* row = made.data_ptr<float>(); const std::int64_t id : span_of_ids(ids)) {
    write(std::exchange(row, row + width), id, width);
  }
  return made;
}

void FirstValues::fill(const at::Tensor& table) const {
  const std::int64_t block = std::max<std::int64_t>(1, (1 << 16) / table.size(1));
  for (std::int64_t first = 0; first < table.size(0); first += block) {
    const std::int64_t end = std::min(first + block, table.size(0));
    table.slice(0, first, end).copy_(rows(at::arange(first, end, at::kLong), table.size(1)));
  }
}

at::Tensor flat_ids(const at::Tensor& ids) { return ids.to(at::kCPU, at::kLong).reshape({-1}).contiguous(); }

Lookup in_order(const at::Tensor& rows, const at::Tensor& ids) {
  return {rows.to(ids.device()), at::arange(ids.numel(), ids.options().dtype(at::kLong)).view(ids.sizes())};
}

Table::Table(Options options) : options_(std::move(options)) {
  constexpr std::int64_t kWidest = 65536;
  const auto require = [this](bool holds, const std::string& what) {
    if (!holds) throw InputError{text("the table ", in_quotes(options_.name), " needs ", what)};
  };
  require(options_.width >= 1 && options_.width <= kWidest, text("a width from 1 to ", kWidest));
  require(options_.rows >= 0, "a number of rows, or zero for any id");
  require(options_.bound >= 0 && std::isfinite(options_.bound), "a finite bound from 0 up");
  require(options_.lr.value_or(0) >= 0 && std::isfinite(options_.lr.value_or(0)), "a finite rate from 0 up");
  require(options_.rows == 0 || (!options_.optimizer && !options_.lr), "the run's optimizer, as it has a vocabulary");
  seed(0);
}

void Table::seed(std::uint64_t run_seed) {
  std::uint64_t own = derive_seed(run_seed, SeedUse::kRows);
  for (const char letter : options_.copy_of.empty() ? options_.name : options_.copy_of)
    own = derive_seed(own, static_cast<unsigned char>(letter));
  first_values_ = {own >> 11, static_cast<float>(options_.bound)};  // A double holds the seed exactly.
}

void Table::adopt(const std::optional<FirstValues>& stored) {
  if (stored && options_.rows == 0) first_values_ = *stored;
}

std::shared_ptr<RowSource> Table::read_from(std::shared_ptr<RowSource> source) {
  return std::exchange(source_, std::move(source));
}

at::Tensor Table::make_whole(c10::Device device) {
  at::Tensor weight = at::empty({options_.rows, options_.width}, at::TensorOptions{at::kFloat}.device(device));
  first_values_.fill(weight);
  source_ = std::make_shared<WholeTable>(weight.requires_grad_());
  return weight;
}

void Table::require_integers(const at::Tensor& ids) const {
  if (at::isIntegralType(ids.scalar_type(), /*includeBool=*/false)) return;
  throw InputError{text("the table ", in_quotes(options_.name), " was given ids of type ", ids.scalar_type(),
                        ". Give integers: a float cannot hold every id.")};
}

at::Tensor Table::declared_in(const Batch& batch) const {
  if (!options_.ids) throw InputError{text("the table ", in_quotes(options_.name), " needs `ids` to be sharded")};
  std::vector<at::Tensor> parts = options_.ids(batch);
  for (at::Tensor& part : parts) {
    require_integers(part);
    part = flat_ids(part);
  }
  at::Tensor all = parts.empty() ? at::empty({0}, at::kLong) : parts.size() == 1 ? parts.front() : at::cat(parts);
  for (const std::int64_t id : options_.rows > 0 ? span_of_ids(all) : std::span<const std::int64_t>{}) {
    if (id >= 0 && id < options_.rows) continue;
    throw InputError{
        text("the table ", in_quotes(options_.name), " has ", counted(options_.rows, "row"), ", and so no id ", id)};
  }
  return all;
}

Lookup Table::find(const at::Tensor& ids) const {
  require_integers(ids);
  return source_ ? source_->find(ids) : in_order(first_values_.rows(flat_ids(ids), options_.width), ids);
}

at::Tensor Table::operator()(const at::Tensor& ids) const {
  const auto [rows, positions] = find(ids);
  return at::embedding(rows, positions, -1, false, /*sparse=*/true);
}

at::Tensor Table::bag(const at::Tensor& ids, const at::Tensor& offsets, BagMode mode, const at::Tensor& weights) const {
  const auto [rows, positions] = find(ids);
  return std::get<0>(at::embedding_bag(rows, positions, offsets, false, static_cast<std::int64_t>(mode),
                                       /*sparse=*/true, weights));
}

}  // namespace lockstep
