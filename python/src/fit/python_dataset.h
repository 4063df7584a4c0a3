#pragma once

#include <torch/csrc/utils/pybind.h>

#include "python/src/fit/python_stream.h"

namespace lockstep {

// Wraps a `Data` of lockstep/_fit_data.py, whose samples come from the loader processes. Construct it with the GIL.
class PythonDataset final : public Dataset {
 public:
  PythonDataset(pybind11::handle data, std::shared_ptr<LoaderPool> pool)
      : pool_(std::move(pool)),
        source_(data.attr("source").cast<std::int64_t>()),
        size_(data.attr("size").cast<std::int64_t>()),
        fingerprint_(data.attr("fingerprint").cast<std::uint64_t>()),
        indices_(data.attr("indices").cast<std::optional<at::Tensor>>()),
        costs_(data.attr("costs").cast<std::optional<at::Tensor>>()),
        weights_(data.attr("cumulative_weights").cast<std::optional<at::Tensor>>()),
        block_ends_(data.attr("block_ends").cast<std::optional<at::Tensor>>()),
        block_weights_(data.attr("cumulative_block_weights").cast<std::optional<at::Tensor>>()),
        prefetches_(data.attr("prefetches").cast<bool>()) {
    if (const pybind11::object facts = data.attr("stream"); !facts.is_none()) {
      stream_ = std::make_unique<PythonStream>(
          *pool_, PythonStream::Facts{source_, facts.attr("most_partitions").cast<std::int64_t>(),
                                      facts.attr("repeatable").cast<bool>(), facts.attr("folder").cast<at::Tensor>()});
    }
  }

  [[nodiscard]] std::int64_t size() const override { return size_; }
  [[nodiscard]] std::uint64_t fingerprint() const override { return fingerprint_; }
  [[nodiscard]] std::string describe(std::int64_t index) const override {
    return stream_ ? stream_->describe(index) : Dataset::describe(source_index(index));
  }

  [[nodiscard]] double cost(std::int64_t index) const override {
    return costs_ ? costs_->const_data_ptr<double>()[source_index(index)] : 1;
  }

  [[nodiscard]] std::span<const double> cumulative_weights() const override { return values_of<double>(weights_); }
  [[nodiscard]] Blocks blocks() const override {
    return {values_of<std::int64_t>(block_ends_), values_of<double>(block_weights_)};
  }
  [[nodiscard]] Stream* stream() const override { return stream_.get(); }

  void prefetch(std::span<const std::int64_t> indices) const override {
    if (!prefetches_) return;
    std::vector<std::int64_t> wanted;
    for (const std::int64_t index : indices) wanted.push_back(source_index(index));
    pool_->prefetch(source_, wanted);
  }

  // After the batch's own tensors, a loader's reply has each table's ids, a mask of the batch's tensors that stay on
  // the host, and the pickled structure of the batch.
  [[nodiscard]] Batch load(std::span<const Sample> samples) const override {
    std::vector<Sample> wanted{samples.begin(), samples.end()};
    for (Sample& sample : wanted) sample.index = source_index(sample.index);
    std::vector<at::Tensor> all;
    try {
      all = stream_ ? stream_->load(wanted) : pool_->load(source_, wanted);
    } catch (const BadSample& bad) {
      throw BadSample{samples[std::ranges::find(wanted, bad.index(), &Sample::index) - wanted.begin()].index,
                      bad.what()};
    }
    const at::Tensor& stays = all[all.size() - 2];
    Batch batch;
    for (std::int64_t at = 0; at < std::ssize(all); ++at) {
      (at >= stays.numel() || stays.const_data_ptr<bool>()[at] ? batch.on_host : batch.tensors).push_back(all[at]);
    }
    return batch;
  }

  // The arguments of unpack() in lockstep/_fit_batches.py. Needs the GIL.
  static pybind11::tuple packed(const Batch& batch) {
    const at::Tensor& stays = batch.on_host[batch.on_host.size() - 2];
    std::vector<at::Tensor> tensors;
    auto moved = batch.tensors.begin();
    auto stayed = batch.on_host.begin();
    for (const bool on_host : std::span{stays.const_data_ptr<bool>(), static_cast<std::size_t>(stays.numel())}) {
      tensors.push_back(*(on_host ? stayed : moved)++);
    }
    const at::Tensor& structure = batch.on_host.back();
    return pybind11::make_tuple(
        tensors, pybind11::bytes{static_cast<const char*>(structure.const_data_ptr()), structure.nbytes()});
  }

 private:
  template <class Number>
  static std::span<const Number> values_of(const std::optional<at::Tensor>& tensor) {
    if (!tensor) return {};
    return {tensor->const_data_ptr<Number>(), static_cast<std::size_t>(tensor->numel())};
  }

  [[nodiscard]] std::int64_t source_index(std::int64_t index) const {
    return indices_ ? indices_->const_data_ptr<std::int64_t>()[index] : index;
  }

  std::shared_ptr<LoaderPool> pool_;
  std::int64_t source_;
  std::int64_t size_;
  std::uint64_t fingerprint_;
  std::optional<at::Tensor> indices_;  // Into the user's data set, if this is a subset.
  std::optional<at::Tensor> costs_;
  std::optional<at::Tensor> weights_;
  std::optional<at::Tensor> block_ends_;
  std::optional<at::Tensor> block_weights_;
  bool prefetches_;
  std::unique_ptr<PythonStream> stream_;
};

}  // namespace lockstep
