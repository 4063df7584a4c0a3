// An embedding table that the trainer may split among the workers. Its task declares which ids a batch will look up,
// so that their rows can be fetched before forward. The model itself never communicates.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "kernels/update.h"
#include "worker/task/task.h"

namespace lockstep {

// What a row holds until its first update: uniform values within `bound`, which depend only on `seed` and the row's id.
struct FirstValues {
  std::uint64_t seed = 0;
  float bound = 0;

  void write(float* row, std::int64_t id, std::int64_t width) const;
  [[nodiscard]] at::Tensor rows(const at::Tensor& ids, std::int64_t width) const;  // On the CPU, as `ids` are.
  void fill(const at::Tensor& table) const;                                        // Of the ids from 0 up.
};

// The row of each id is rows[positions], where `positions` has the shape and the device of the ids.
struct Lookup {
  at::Tensor rows;
  at::Tensor positions;
};

// Where a table's rows are for now: in one parameter, fetched for a step, or in a file.
class RowSource {
 public:
  virtual ~RowSource() = default;
  virtual Lookup find(const at::Tensor& ids) = 0;  // Throws InputError.
};

// Rows that do not change, such as those in a file.
class StoredRows : public RowSource {
 public:
  using Visit = std::function<void(const at::Tensor& ids)>;

  [[nodiscard]] virtual std::int64_t size() const = 0;
  [[nodiscard]] virtual std::optional<FirstValues> first_values() const = 0;  // Empty if every id has a row.
  virtual void for_each_block(const Visit& visit) const = 0;                  // Their ids, in ascending order.
};

enum class BagMode : std::uint8_t { kSum, kMean };

class Table {
 public:
  // Gives tensors of any shape. It is called on loader threads, with a batch that is still on the CPU.
  using Ids = std::function<std::vector<at::Tensor>(const Batch&)>;

  struct Options {
    std::string name;  // The weights are saved as NAME.weight.
    std::int64_t width = 0;
    Ids ids;
    // With a vocabulary, ids lie below `rows`, and the table is sharded only if --shard says so. With zero, any 64-bit
    // id has a row of its own, and the table is always sharded.
    std::int64_t rows = 0;
    double bound = 0.05;                 // Of the first values.
    std::optional<Optimizer> optimizer;  // These two replace the run's. They need a table without a vocabulary.
    std::optional<double> lr;
    std::shared_ptr<StoredRows> start;  // What a new run begins with, in place of its own first values.
    std::string copy_of;                // The name of the table whose first values it has, if those are not its own.
  };

  explicit Table(Options options);  // Throws InputError.
  Table(const Table&) = delete;
  Table& operator=(const Table&) = delete;

  // Like embedding() and embedding_bag(). They throw InputError for an id that was not declared.
  [[nodiscard]] at::Tensor operator()(const at::Tensor& ids) const;
  [[nodiscard]] at::Tensor bag(const at::Tensor& ids, const at::Tensor& offsets, BagMode mode,
                               const at::Tensor& weights = {}) const;
  [[nodiscard]] Lookup find(const at::Tensor& ids) const;

  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] std::string weight_name() const { return options_.name + ".weight"; }

  // The rest is for the trainer. Without a source, every id gets its first values.
  [[nodiscard]] const FirstValues& first_values() const { return first_values_; }
  void seed(std::uint64_t run_seed);
  void adopt(const std::optional<FirstValues>& stored);  // They go with the rows, unless the table has a vocabulary.
  std::shared_ptr<RowSource> read_from(std::shared_ptr<RowSource> source);  // Returns the one that it replaces.
  at::Tensor make_whole(c10::Device device);  // Reads from the parameter that it returns. It needs a vocabulary.
  [[nodiscard]] at::Tensor declared_in(const Batch& batch) const;  // One list, on the CPU. Throws InputError.

 private:
  void require_integers(const at::Tensor& ids) const;

  Options options_;
  FirstValues first_values_;
  std::shared_ptr<RowSource> source_;
};

at::Tensor flat_ids(const at::Tensor& ids);  // As one contiguous list of 64-bit integers, on the CPU.
Lookup in_order(const at::Tensor& rows, const at::Tensor& ids);  // For a source that has a row for each of `ids`.

inline std::span<const std::int64_t> span_of_ids(const at::Tensor& flat) {
  return {flat.const_data_ptr<std::int64_t>(), static_cast<std::size_t>(flat.numel())};
}

}  // namespace lockstep
