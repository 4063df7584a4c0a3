// Runs under mpirun, on any number of ranks.
#include <gmock/gmock.h>

#include "collectives/mpi/bootstrap.h"
#include "tests/collectives/cases.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// Rank 0 waits for a broadcast that rank 1 never makes.
void expect_waits_to_end(MpiRuntime& runtime) {
  AbortSignal abort;
  MpiBootstrap bootstrap{runtime};
  const auto hasty = connect_mpi(runtime, {.timeout = Seconds{1.5}});
  const auto aborted = connect_mpi(runtime, {.abort = &abort});
  if (runtime.rank() == 0) {
    std::array<std::byte, 8> bytes{};
    EXPECT_THAT([&] { hasty->broadcast(bytes, 1); }, ThrowsMessage<GroupError>(HasSubstr("1.5 s for rank 1")));
    abort.raise("told to stop");
    EXPECT_THAT([&] { aborted->broadcast(bytes, 1); }, ThrowsMessage<GroupError>(HasSubstr("told to stop")));
  }
  EXPECT_EQ(bootstrap.broadcast("still here"), "still here");
}

TEST(Mpi, PassesEveryCase) {
  MpiRuntime runtime;  // A process has only one, so this is a single test.
  expect_correct_collectives(*connect_mpi(runtime, {.timeout = Seconds{60}}));
  MpiBootstrap bootstrap{runtime};
  EXPECT_EQ(bootstrap.all_gather(std::to_string(runtime.rank())).back(), std::to_string(runtime.size() - 1));
  if (runtime.size() != 2) return;
  expect_waits_to_end(runtime);
  runtime.skip_finalize();  // As rank 0 will, after its failures.
}

}  // namespace
}  // namespace lockstep
