#include <gtest/gtest.h>
#include "tests/collectives/cases.h"
#include "tests/support/ranks.h"
namespace lockstep {
TEST(InProcess, PassesEveryCase) {
  for (const int size : {1, 2, 3, 5, 8}) run_ranks(size, expect_correct_collectives);
}
}  // namespace lockstep
