#include <gmock/gmock.h>

#include "base/error.h"
#include "kernels/cuda/cuda_device.h"

namespace lockstep {
namespace {

std::string refusal(int major, int minor, std::string_view architectures) {
  try {
    require_supported({"Card X", "GPU-1", "0000:3B:00.0", major, minor}, architectures);
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

TEST(Architectures, MachineCodeServesLaterMinorVersionsAndPtxAllLaterGpus) {
  EXPECT_EQ(refusal(8, 9, "75-real;80-real"), "");
  EXPECT_NE(refusal(9, 0, "75-real;80-real"), "");
  EXPECT_NE(refusal(8, 0, "86-real"), "");
  EXPECT_EQ(refusal(12, 0, "75-real;80"), "");
  EXPECT_EQ(refusal(12, 0, "80-virtual"), "");
  EXPECT_NE(refusal(11, 0, "100-real;120"), "");
  EXPECT_EQ(refusal(10, 3, "100f"), "");
  EXPECT_NE(refusal(10, 3, "100a"), "");
  EXPECT_EQ(refusal(8, 6, "native"), "");
}

TEST(Architectures, ARefusalNamesTheGpuAndTheRemedy) {
  using testing::HasSubstr;
  EXPECT_THAT(refusal(6, 1, "75-real;90"),
              testing::AllOf(HasSubstr("Card X at 0000:3B:00.0"), HasSubstr("capability 6.1"),
                             HasSubstr("-DCMAKE_CUDA_ARCHITECTURES=61"), HasSubstr("CUDA 12")));
  EXPECT_THAT(refusal(8, 0, "90"), testing::Not(HasSubstr("CUDA 12")));
}

}  // namespace
}  // namespace lockstep
