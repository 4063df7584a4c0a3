// A script's iterable data set. Each partition that this rank needs has a process of its own, as in a DataLoader. Its
// chunks are kept until their step is over, so that a step can be redone.
#pragma once

#include <map>

#include "python/src/fit/loader_pool.h"
#include "worker/task/stream.h"

namespace lockstep {

class PythonStream final : public Stream {
 public:
  struct Facts {
    std::int64_t source = 0;
    std::int64_t most_partitions = 0;
    bool repeatable = true;
    at::Tensor folder;  // The bytes of the path at which readers keep their states.
  };

  PythonStream(LoaderPool& pool, Facts facts) : pool_(pool), facts_(std::move(facts)) {}

  [[nodiscard]] std::int64_t most_partitions() const override { return facts_.most_partitions; }
  [[nodiscard]] bool repeatable() const override { return facts_.repeatable; }
  void seek(const Place& place) override;
  std::vector<std::int64_t> count(std::span<const std::int64_t> partitions, std::int64_t chunk) override;

  std::vector<at::Tensor> load(std::span<const Sample> samples);  // From any thread.
  [[nodiscard]] std::string describe(std::int64_t index) const;

 private:
  class Reader;

  std::shared_ptr<Reader> reader_of(std::int64_t partition);  // With the mutex.

  LoaderPool& pool_;
  Facts facts_;
  std::mutex mutex_;
  Place place_;
  std::map<std::int64_t, std::shared_ptr<Reader>> readers_;
};

}  // namespace lockstep
