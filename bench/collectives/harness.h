// What the benchmarks of `lockstep bench` share: how a collective is timed, and the shape of the result.
#pragma once

#include <functional>
#include <string>
#include <variant>
#include <vector>

#include "collectives/host_values.h"

namespace lockstep {

class MpiRuntime;

// A call's time is that of its slowest rank. All ranks get the same figures.
struct BenchTiming {
  double median_ms = 0;
  double p10_ms = 0;
  double p90_ms = 0;
  std::int64_t calls = 0;
  std::int64_t max_bytes_sent = 0;  // In one call, by the rank that sent most.
};

struct BenchRow {
  std::string algorithm;
  BenchTiming timing;
};

struct BenchReport {
  using Fact = std::variant<std::int64_t, double, std::string>;

  std::string title;
  BenchRow result;
  std::vector<BenchRow> peers;                      // Other ways to do the same work.
  std::vector<std::pair<std::string, Fact>> facts;  // Further keys of the JSON object, and lines of the table.
};

struct BenchWork {
  std::function<void()> prepare;   // Before each call, untimed. May be empty.
  std::function<void()> run;       // Timed, up to the end of the communicator's wait().
  std::function<bool()> is_right;  // After the first call and after the last.
};

class BenchHarness {
 public:
  struct Length {
    double seconds = 1;      // Roughly, for each thing timed.
    std::int64_t calls = 0;  // If not zero, in place of `seconds`.
  };

  BenchHarness(Communicator& communicator, Length length, const MpiRuntime* mpi = nullptr)
      : communicator_(communicator), length_(length), mpi_(mpi) {}

  [[nodiscard]] Communicator& communicator() { return communicator_; }
  [[nodiscard]] const MpiRuntime* mpi() const { return mpi_; }  // Null unless MPI joins the ranks.

  // A collective. If any rank's result is wrong, all throw std::runtime_error.
  BenchTiming time(const BenchWork& work);

  void take_greatest(std::span<double> values);  // Replaces each value by its maximum over the ranks.

 private:
  double call(const BenchWork& work);
  void check(const BenchWork& work);

  Communicator& communicator_;
  HostValues values_{communicator_};
  Length length_;
  const MpiRuntime* mpi_;
  std::uint64_t last_bytes_sent_ = 0;
};

}  // namespace lockstep
