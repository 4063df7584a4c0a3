// --init: starts a new run from weights in a file.
#pragma once

#include <filesystem>
#include <span>

#include "base/log.h"
#include "worker/state/checkpoint/checkpoint_store.h"
#include "worker/state/registry.h"
#include "worker/task/assets.h"
#include "worker/task/table.h"

namespace lockstep {

// The file has weights or is a checkpoint. If it lies in its run's folder, rows that stand for ids, classes or letters
// are matched by those names. Everything here throws InputError.
class InitialWeights {
 public:
  using PutRows = std::function<void(const at::Tensor& ids, const at::Tensor& rows)>;

  InitialWeights(const AssetSource* assets, const std::filesystem::path& path, Log& log);  // `assets` may be null.

  // Fills each tensor that the file has under the same name and shape, and logs the others. Of `sharded_tables` it only
  // says whether they fit. Throws if nothing does.
  void load(std::span<const NamedTensor> state_dict, std::span<Table* const> sharded_tables);

  // Passes on a table's rows in blocks, if `put` is set. Returns why the table starts afresh, if it does.
  std::optional<std::string> stream(const std::string& name, at::IntArrayRef shape, const PutRows& put);
  [[nodiscard]] std::optional<FirstValues> first_values_of(const std::string& table) const;

 private:
  struct RowMatch {
    std::int64_t their_rows = 0;
    std::vector<std::int64_t> from;
    std::vector<std::int64_t> to;
    std::optional<std::string> refusal;
  };

  std::optional<RowMatch> match_rows(const std::string& name, std::int64_t rows) const;
  void log_match(const std::string& name, const std::optional<RowMatch>& match, std::int64_t rows) const;
  std::optional<std::string> fill(const std::string& name, const at::Tensor& tensor);

  Checkpoint saved_;
  Log& log_;
  Assets ours_;
  Assets theirs_;
};

}  // namespace lockstep
