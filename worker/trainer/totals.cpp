#include "worker/trainer/totals.h"

#include <cmath>

namespace lockstep {

void Totals::measure() {
  update_.all_dense = {group_.dense->totals(), group_.dense->gradient_count()};
  const std::span<const Rows> rows = group_.tables->totals();
  rows_.assign(rows.begin(), rows.end());
  queue_summary();
}

void Totals::queue_summary() {
  Device& device = replica_.compute.kernels();
  const std::size_t bytes = (kParts * sizeof(SquareSum)) + (rows_.size() * sizeof(std::int64_t));
  if (summary_.size() != bytes) {
    summary_ = device.allocate(bytes);
    summary_on_host_ = device.allocate_host(bytes);
  }
  device.zero(summary_.data(), bytes);
  auto* const squares = summary_.as<SquareSum>();
  const RunningStats& buffers = replica_.model.running_stats();
  device.dense().add_squares(squares + kGradients, update_.all_dense.data(), update_.all_dense.size());
  device.dense().add_squares(squares + kProvenBuffers, running_stats(), buffers.proven_count());
  device.dense().add_squares(squares + kUnprovenBuffers, running_stats() + buffers.proven_count(),
                             buffers.count() - buffers.proven_count());
  auto* const counts = reinterpret_cast<std::int64_t*>(squares + kParts);
  for (std::size_t table = 0; table < rows_.size(); ++table) {
    if (!group_.tables->touched(table)) continue;
    device.dense().add_row_squares(squares + kGradients, rows_[table], replica_.model.tables()[table].tensor.size(1));
    device.copy(counts + table, rows_[table].count, sizeof *counts);
  }
  device.copy(summary_on_host_.data(), summary_.data(), bytes);
}

void Totals::read_squares(const Vote& vote) {
  vote.add_squares_to(summary_on_host_.as<SquareSum>()[kGradients]);
  for (std::size_t part = 0; part < kParts; ++part) squares_[part] = summary_on_host_.as<SquareSum>()[part].value();
}

void Totals::read(const Vote& vote) {
  read_squares(vote);
  update_.dense.clear();
  for (std::size_t at = 0; at < replica_.model.dense().size(); ++at) {
    update_.dense.push_back(vote.touched(at) ? update_.all_dense.data() + group_.dense->offset_of(at) : nullptr);
  }
  update_.tables.clear();
  const auto* const counts = reinterpret_cast<const std::int64_t*>(summary_on_host_.as<SquareSum>() + kParts);
  for (std::size_t table = 0; table < rows_.size(); ++table) {
    rows_[table].capacity = static_cast<std::size_t>(counts[table]);
    update_.tables.push_back(group_.tables->touched(table) ? &rows_[table] : nullptr);
  }
}

bool Totals::finite() const {
  return std::ranges::all_of(squares_, [](double sum) { return std::isfinite(sum); });
}

// The hooks are run by a backward pass that starts at the parameter itself.
void Totals::run_hooks(double scale, const Vote& vote) {
  for (std::size_t at = 0; at < update_.dense.size(); ++at) {
    const at::Tensor& parameter = replica_.model.dense()[at].tensor;
    if (update_.dense[at] == nullptr || !parameter.requires_grad() || !has_hooks(parameter)) continue;
    const at::Tensor total = borrowed(update_.dense[at], {parameter.numel()}, parameter.options().dtype(at::kFloat))
                                 .as_strided(parameter.sizes(), parameter.strides());
    run_backward({parameter}, {total.mul(scale)});
    if (const at::Tensor left = std::exchange(parameter.mutable_grad(), {}); left.defined()) {
      total.copy_(left).div_(scale);
    } else {
      total.zero_();
      update_.dense[at] = nullptr;
    }
  }
  queue_summary();
  replica_.compute.kernels().synchronize();
  read_squares(vote);
}

}  // namespace lockstep
