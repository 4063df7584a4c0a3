// A table in a model's file or a checkpoint, read where it lies: only the rows that are asked for take memory.
#pragma once

#include <map>

#include "kernels/device.h"
#include "worker/state/checkpoint/checkpoint_store.h"
#include "worker/task/table.h"

namespace lockstep {

// Beside NAME.weight, a table that has only some ids' rows is saved with these. The last is only in shards' files.
std::string ids_name(const std::string& weight_name);
std::string first_values_name(const std::string& weight_name);
inline constexpr std::string_view kVocabulary = "vocabulary/";
at::Tensor as_tensor(const FirstValues& first_values);
FirstValues first_values_in(const at::Tensor& stored);  // Throws InputError.

// Some rows of a table. Each column is named by its prefix in a checkpoint, and has an entry for each row.
struct RowBlock {
  at::Tensor ids;  // Ascending. Undefined if they count from 0.
  std::map<std::string, at::Tensor, std::less<>> columns;

  [[nodiscard]] std::int64_t size() const { return columns.begin()->second.size(0); }
  [[nodiscard]] UpdateTarget target() const;
  [[nodiscard]] RowBlock slice(std::int64_t first, std::int64_t most) const;  // It always has ids.
};

// Empty if `find` gives no such table. `prefix` is that of its weights. Throws InputError if its tensors do not fit.
using FindTensor = std::function<const TensorBytes*(const std::string&)>;
std::optional<RowBlock> find_rows(const FindTensor& find, std::string_view prefix, const std::string& weight_name);

// Copies a row's weights, or its average as of `averaging` if that has a decay.
void read_row(float* to, const UpdateTarget& table, std::int64_t row, std::int64_t width, Averaging averaging,
              UpdateKernels& on_host);

class SavedTable final : public StoredRows {
 public:
  enum class Values : std::uint8_t { kAsEvaluated, kUnaveraged };

  // Null if there is no such table. The first borrows the files, and the second keeps them open. Throws InputError.
  static std::shared_ptr<SavedTable> in(const Checkpoint& saved, const std::string& weight_name,
                                        Values values = Values::kAsEvaluated);
  static std::shared_ptr<SavedTable> in(const std::shared_ptr<const Checkpoint>& saved, const std::string& weight_name,
                                        Values values = Values::kAsEvaluated);

  SavedTable(const at::Tensor& ids, const at::Tensor& weights, const at::Tensor& first_values);  // Throws InputError.

  [[nodiscard]] std::int64_t width() const { return width_; }
  [[nodiscard]] std::int64_t vocabulary() const { return vocabulary_; }        // Zero if it takes any id.
  [[nodiscard]] const std::vector<RowBlock>& parts() const { return parts_; }  // One for each shard, or one for all.
  [[nodiscard]] std::int64_t rows_in_a_block() const { return std::max<std::int64_t>(1, (1 << 20) / width_); }
  void release_pages() const;

  [[nodiscard]] std::int64_t size() const override;
  [[nodiscard]] std::optional<FirstValues> first_values() const override {
    return parts_.front().ids.defined() ? std::optional{first_values_} : std::nullopt;
  }
  void for_each_block(const Visit& visit) const override;
  Lookup find(const at::Tensor& ids) override { return in_order(rows(flat_ids(ids)), ids); }
  [[nodiscard]] at::Tensor rows(const at::Tensor& flat_ids) const;

  // Fills a tensor that has an entry for each id of the vocabulary. False if the column or the shape is not there.
  [[nodiscard]] bool read_whole(std::string_view column, const at::Tensor& into) const;

  // What stands for the table in model.safetensors. Its streams borrow this object.
  [[nodiscard]] std::vector<TensorBytes> streamed_as(const std::string& weight_name) const;

 private:
  SavedTable() = default;

  const Checkpoint* saved_ = nullptr;
  std::shared_ptr<const Checkpoint> owner_;
  std::vector<RowBlock> parts_;
  std::int64_t width_ = 0;
  std::int64_t vocabulary_ = 0;
  FirstValues first_values_;
  Averaging averaging_;
  std::unique_ptr<Device> host_ = make_cpu_device();
};

}  // namespace lockstep
