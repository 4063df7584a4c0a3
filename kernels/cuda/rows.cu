// The CUDA versions of kernels/cpu/rows.cpp. The host never reads a count: grids are sized by capacity.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ordering.h"
#include "kernels/scalar.h"

namespace lockstep::gpu {
namespace {

__global__ void flag_runs_kernel(std::uint8_t* flags, const std::uint64_t* keys, std::size_t count) {
  for (std::size_t i = thread_index(); i < count; i += thread_count()) flags[i] = i == 0 || keys[i] != keys[i - 1];
}

// A thread sums one column of one id's rows, in the order given, as the CPU does. An aborted transfer may leave ids
// that are not the table's, and so more runs than there is room for.
template <class T>
__global__ void sum_runs_kernel(std::int64_t* ids, T* __restrict__ sums, const T* __restrict__ values,
                                Ordering::Sorted sorted, std::size_t given, const std::int64_t* starts,
                                const std::int64_t* found, std::int64_t* count, std::size_t capacity,
                                std::size_t width) {
  const auto runs = static_cast<std::size_t>(*found);
  const std::size_t kept = runs < capacity ? runs : capacity;
  if (thread_index() == 0) *count = static_cast<std::int64_t>(kept);
  for (std::size_t cell = thread_index(); cell < kept * width; cell += thread_count()) {
    const std::size_t run = cell / width;
    const std::size_t column = cell % width;
    const auto begin = static_cast<std::size_t>(starts[run]);
    const std::size_t end = run + 1 < runs ? static_cast<std::size_t>(starts[run + 1]) : given;
    T sum = values[sorted.positions[begin] * width + column];
    // A popular id has thousands of rows. Its additions must wait for each other, but its loads need not.
#pragma unroll 16
    for (std::size_t at = begin + 1; at < end; ++at) sum += values[sorted.positions[at] * width + column];
    sums[cell] = sum;
    if (column == 0) ids[run] = static_cast<std::int64_t>(sorted.keys[begin]);
  }
}

template <class T>
__global__ void pad_rows_kernel(std::int64_t* ids, T* values, Rows rows, std::size_t width) {
  const auto count = static_cast<std::size_t>(*rows.count);
  for (std::size_t cell = count * width + thread_index(); cell < rows.capacity * width; cell += thread_count()) {
    values[cell] = 0;
    if (cell % width == 0) ids[cell / width] = ids[cell / width % count];
  }
}

// The first kBlock owners are counted in shared memory first, as all threads would otherwise contend for a few words.
__global__ void count_by_owner_kernel(std::int64_t* counts, Rows rows, OwnerHash owners) {
  __shared__ unsigned in_block[kBlock];
  in_block[threadIdx.x] = 0;
  __syncthreads();
  for (std::size_t row = thread_index(); row < static_cast<std::size_t>(*rows.count); row += thread_count()) {
    const auto owner = static_cast<unsigned>(owner_of(rows.ids[row], owners));
    if (owner < kBlock) {
      atomicAdd(in_block + owner, 1U);
    } else {
      add_atomically(counts + owner, 1);
    }
  }
  __syncthreads();
  if (in_block[threadIdx.x] != 0) add_atomically(counts + threadIdx.x, in_block[threadIdx.x]);
}

// Rows beyond the count get a key that sorts last.
__global__ void owner_keys_kernel(std::uint64_t* keys, Rows rows, OwnerHash owners) {
  const auto count = static_cast<std::size_t>(*rows.count);
  for (std::size_t row = thread_index(); row < rows.capacity; row += thread_count()) {
    keys[row] = static_cast<std::uint64_t>(row < count ? owner_of(rows.ids[row], owners) : owners.count);
  }
}

template <class T>
__global__ void permute_rows_kernel(std::int64_t* ids, T* values, Rows rows, const std::uint32_t* positions,
                                    std::size_t width) {
  const std::size_t cells = static_cast<std::size_t>(*rows.count) * width;
  for (std::size_t cell = thread_index(); cell < cells; cell += thread_count()) {
    const std::size_t from = positions[cell / width];
    values[cell] = static_cast<const T*>(rows.values)[from * width + cell % width];
    if (cell % width == 0) ids[cell / width] = rows.ids[from];
  }
}

template <class T>
__global__ void scatter_rows_kernel(T* dense, T* marks, Rows rows, std::size_t width) {
  const std::size_t cells = static_cast<std::size_t>(*rows.count) * width;
  for (std::size_t cell = thread_index(); cell < cells; cell += thread_count()) {
    const auto id = static_cast<std::size_t>(rows.ids[cell / width]);
    dense[id * width + cell % width] = static_cast<const T*>(rows.values)[cell];
    if (cell % width == 0) marks[id] = 1;
  }
}

template <class T>
__global__ void flag_marks_kernel(std::uint8_t* flags, const T* marks, std::size_t count) {
  for (std::size_t i = thread_index(); i < count; i += thread_count()) flags[i] = marks[i] != 0;
}

template <class T>
__global__ void gather_rows_kernel(T* values, const T* dense, const std::int64_t* ids, const std::int64_t* count,
                                   std::size_t width) {
  const std::size_t cells = static_cast<std::size_t>(*count) * width;
  for (std::size_t cell = thread_index(); cell < cells; cell += thread_count()) {
    values[cell] = dense[static_cast<std::size_t>(ids[cell / width]) * width + cell % width];
  }
}

std::size_t rows_of(TableShape table) { return static_cast<std::size_t>(table.rows); }
std::size_t width_of(TableShape table) { return static_cast<std::size_t>(table.width); }

// Keeps the rows as they come, and at the end sorts their ids and sums each run of equal ones.
class SortingMerger final : public RowMerger {
 public:
  SortingMerger(const Queue& queue, TableShape table) : queue_(queue), table_(table) {}

  void clear() override { given_ = 0; }

  void add(const std::int64_t* ids, const void* values, std::size_t count) override {
    const std::size_t row = table_.row_bytes();
    copy(queue_, given_ids_.reserve<std::int64_t>(given_ + count, given_) + given_, ids, count * sizeof *ids);
    copy(queue_, given_values_.reserve<std::byte>((given_ + count) * row, given_ * row) + given_ * row, values,
         count * row);
    given_ += count;
  }

  Rows finish() override {
    auto* count = count_.reserve<std::int64_t>(2);
    auto* runs = count + 1;
    if (given_ == 0) {
      zero(queue_, count, sizeof *count);
      return {.count = count};
    }
    const std::size_t capacity = std::min(given_, rows_of(table_));
    const std::size_t width = width_of(table_);
    auto* flags = flags_.reserve<std::uint8_t>(given_);
    auto* starts = starts_.reserve<std::int64_t>(given_);
    auto* ids = ids_.reserve<std::int64_t>(capacity);
    void* sums = sums_.reserve<std::byte>(capacity * table_.row_bytes());

    const Ordering::Sorted sorted = ordering_.sort(given_ids_.as<std::uint64_t>(), given_, rows_of(table_) - 1);
    launch(queue_, flag_runs_kernel, given_, flags, sorted.keys, given_);
    ordering_.find_set(starts, runs, flags, given_);
    with_sum_type(table_.type, [&](auto element) {
      using T = decltype(element);
      launch(queue_, sum_runs_kernel<T>, capacity * width, ids, static_cast<T*>(sums), given_values_.as<T>(), sorted,
             given_, starts, runs, count, capacity, width);
    });
    return {.ids = ids, .values = sums, .count = count, .capacity = capacity};
  }

  Rows finish_padded() override {
    const Rows rows = finish();
    with_sum_type(table_.type, [&](auto element) {
      using T = decltype(element);
      const std::size_t width = width_of(table_);
      launch(queue_, pad_rows_kernel<T>, rows.capacity * width, ids_.as<std::int64_t>(), sums_.as<T>(), rows, width);
    });
    return rows;
  }

 private:
  Queue queue_;
  TableShape table_;
  std::size_t given_ = 0;
  Ordering ordering_{queue_};
  Scratch given_ids_{queue_};
  Scratch given_values_{queue_};
  Scratch flags_{queue_};
  Scratch starts_{queue_};
  Scratch ids_{queue_};
  Scratch sums_{queue_};
  Scratch count_{queue_};
};

class CudaRowKernels final : public RowKernels {
 public:
  explicit CudaRowKernels(Queue queue) : queue_(std::move(queue)) {}

  std::unique_ptr<RowMerger> make_merger(TableShape table) override {
    return std::make_unique<SortingMerger>(queue_, table);
  }

  void count_by_owner(std::int64_t* counts, const Rows& rows, OwnerHash owners) override {
    zero(queue_, counts, static_cast<std::size_t>(owners.count) * sizeof *counts);
    launch(queue_, count_by_owner_kernel, rows.capacity, counts, rows, owners);
  }

  void group_by_owner(std::int64_t* ids, void* values, const Rows& rows, TableShape table, OwnerHash owners) override {
    if (rows.capacity == 0) return;
    auto* keys = keys_.reserve<std::uint64_t>(rows.capacity);
    launch(queue_, owner_keys_kernel, rows.capacity, keys, rows, owners);
    const Ordering::Sorted sorted = ordering_.sort(keys, rows.capacity, static_cast<std::uint64_t>(owners.count));
    with_sum_type(table.type, [&](auto element) {
      using T = decltype(element);
      launch(queue_, permute_rows_kernel<T>, rows.capacity * width_of(table), ids, static_cast<T*>(values), rows,
             sorted.positions, width_of(table));
    });
  }

  void to_dense(void* dense, const Rows& rows, TableShape table) override {
    const std::size_t cells = rows_of(table) * width_of(table);
    zero(queue_, dense, (cells + rows_of(table)) * size_of(table.type));
    with_sum_type(table.type, [&](auto element) {
      using T = decltype(element);
      launch(queue_, scatter_rows_kernel<T>, rows.capacity * width_of(table), static_cast<T*>(dense),
             static_cast<T*>(dense) + cells, rows, width_of(table));
    });
  }

  void from_dense(std::int64_t* ids, void* values, std::int64_t* count, const void* dense, TableShape table) override {
    const std::size_t cells = rows_of(table) * width_of(table);
    auto* flags = flags_.reserve<std::uint8_t>(rows_of(table));
    with_sum_type(table.type, [&](auto element) {
      using T = decltype(element);
      const T* whole = static_cast<const T*>(dense);
      launch(queue_, flag_marks_kernel<T>, rows_of(table), flags, whole + cells, rows_of(table));
      ordering_.find_set(ids, count, flags, rows_of(table));
      launch(queue_, gather_rows_kernel<T>, cells, static_cast<T*>(values), whole, ids, count, width_of(table));
    });
  }

 private:
  Queue queue_;
  Ordering ordering_{queue_};
  Scratch keys_{queue_};
  Scratch flags_{queue_};
};

}  // namespace

std::unique_ptr<RowKernels> make_row_kernels(const Queue& queue) { return std::make_unique<CudaRowKernels>(queue); }

}  // namespace lockstep::gpu
