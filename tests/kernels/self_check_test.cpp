#include "kernels/self_check.h"

#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <cmath>
#include <set>

#include "tests/kernels/forwarding_device.h"

namespace lockstep {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// Highway's choice is made for the whole process, and cpu_sum() follows it at each call. So the device makes its choice
// when a kernel is asked for, which is after the reference has run.
class OneInstructionSet final : public ForwardingDevice {
 public:
  explicit OneInstructionSet(std::int64_t target) : target_(target) {}
  ~OneInstructionSet() override { hwy::SetSupportedTargetsForTest(0); }

  DenseKernels& dense() override { return chosen().dense(); }
  RowKernels& rows() override { return chosen().rows(); }
  UpdateKernels& updates() override { return chosen().updates(); }

 private:
  Device& chosen() {
    hwy::SetSupportedTargetsForTest(target_);
    if (!chosen_) chosen_ = make_cpu_device();
    return *chosen_;
  }

  std::int64_t target_;
  std::unique_ptr<Device> chosen_;
};

TEST(SelfCheck, EveryInstructionSetGivesTheSameBits) {
  std::set<std::string> kinds;
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    for (const CheckSize size : {CheckSize{}, CheckSize{1, 1}, CheckSize{7, 1100}}) {
      OneInstructionSet device{target};
      EXPECT_NO_THROW(check_against_cpu(device, size)) << hwy::TargetName(target);
      const DenseKernels& kernels = device.dense();
      kinds.insert(typeid(kernels).name());
    }
  }
  EXPECT_GE(kinds.size(), 2) << "the choice of instruction set had no effect";
}

// Gets the last bit of one weight of a row wrong.
class WrongDevice final : public ForwardingDevice, UpdateKernels {
 public:
  UpdateKernels& updates() override { return *this; }

 private:
  void update(const UpdateTarget& target, const float* gradient, std::size_t count, const UpdateRule& rule) override {
    right_.update(target, gradient, count, rule);
  }
  void update_average(float* average, const float* weights, std::size_t count, Averaging averaging) override {
    right_.update_average(average, weights, count, averaging);
  }
  void read_row_averages(float* to, const UpdateTarget& target, TableShape table, Averaging averaging) override {
    right_.read_row_averages(to, target, table, averaging);
  }
  void update_rows(const UpdateTarget& target, const Rows& gradient, std::int64_t width,
                   const UpdateRule& rule) override {
    right_.update_rows(target, gradient, width, rule);
    target.weights[5] = std::nextafter(target.weights[5], 9.0F);
  }

  UpdateKernels& right_ = ForwardingDevice::updates();
};

TEST(SelfCheck, NamesTheKernelThatDiffers) {
  WrongDevice device;
  EXPECT_THAT([&] { check_against_cpu(device); },
              ThrowsMessage<std::runtime_error>(
                  HasSubstr("on a test's device, update_rows differs from the CPU's result, first at byte 20.")));
}

}  // namespace
}  // namespace lockstep
