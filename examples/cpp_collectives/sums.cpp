// A dense and a sparse all-reduce, without LibTorch. Run: mpirun -np 2 sums
#include <lockstep/collectives.h>

#include <array>
#include <iostream>

namespace {

void sum_dense(lockstep::Communicator& group) {
  std::array<float, 2> values{1, static_cast<float>(group.rank())};
  group.all_reduce(values.data(), values.size(), lockstep::DType::kFloat32);
  group.wait();
  if (group.rank() == 0) std::cout << "over " << group.transport() << ": " << values[0] << ' ' << values[1] << '\n';
}

// Every rank touches row 7 of a large table, and one row of its own.
void sum_sparse(lockstep::Communicator& group) {
  lockstep::SparseAllReduce all_reduce{group, {{.rows = 1'000'000, .width = 1}}, lockstep::measure_link(group)};
  const std::array<std::int64_t, 2> ids{7, 1000 + group.rank()};
  const std::array<float, 2> values{0.5, 3};
  const std::int64_t count = 2;
  const lockstep::Rows sums = all_reduce(std::array{lockstep::Rows{ids.data(), values.data(), &count, 2}}).front();
  group.wait();
  for (std::int64_t row = 0; group.rank() == 0 && row < *sums.count; ++row) {
    std::cout << "row " << sums.ids[row] << ": " << static_cast<const float*>(sums.values)[row] << '\n';
  }
}

}  // namespace

int main() {
  lockstep::MpiRuntime mpi;
  lockstep::MpiBootstrap bootstrap{mpi};
  lockstep::SilentLog log;
  const lockstep::ConnectOptions options{.token = bootstrap.broadcast(lockstep::random_token())};
  const auto group = lockstep::connect_automatically(bootstrap, options, log);
  sum_dense(*group);
  sum_sparse(*group);
}
