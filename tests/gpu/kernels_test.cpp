// Checks every visible GPU's kernels against the CPU's, and its streams and memory.
#include <new>

#include "base/text.h"
#include "kernels/cuda/cuda_device.h"
#include "kernels/mirror.h"
#include "kernels/self_check.h"
#include "tests/gpu/harness.h"

namespace lockstep::harness {
namespace {

// One element; ragged; rows longer than a part of a SquareSum; more elements than a grid has threads.
void kernels_match_the_cpu(int card) {
  for (const CheckSize size : {CheckSize{1, 1}, CheckSize{}, CheckSize{40, 2500}, CheckSize{70'001, 24}}) {
    check_against_cpu(*make_cuda_device(card), size);
  }
  check_against_cpu(*make_cuda_device(card, nullptr));
}

void an_event_holds_another_stream(int card) {
  constexpr std::size_t kCount = 1 << 20;
  constexpr int kRounds = 50;
  const auto producer = make_cuda_device(card);
  const auto consumer = make_cuda_device(card);
  Mirror mirror{*consumer};
  const float* ones = mirror.upload(std::vector<float>(kCount, 1));
  auto* sums = mirror.zeros<float>(kCount);
  const Buffer pinned = consumer->allocate_host(kCount * sizeof(float));
  const auto summed = producer->make_event();
  for (int round = 0; round < kRounds; ++round) producer->dense().add(sums, ones, kCount, DType::kFloat32);
  producer->record(*summed);
  consumer->wait_for(*summed);
  consumer->copy(pinned.data(), sums, pinned.size());
  for (const Deadline deadline = Deadline::after(Seconds{30}); !consumer->idle();) {
    expect(!deadline.passed(), "the stream becomes idle");
  }
  expect(std::count(pinned.as<float>(), pinned.as<float>() + kCount, kRounds) == kCount, "the copy follows all sums");
}

void a_lack_of_memory_leaves_the_card_usable(int card) {
  const auto device = make_cuda_device(card);
  try {
    (void)device->allocate(std::size_t{1} << 50);
  } catch (const std::bad_alloc&) {
    return check_against_cpu(*device);
  }
  expect(false, "a petabyte is refused");
}

void indices_pass_two_to_the_31(int card) {
  constexpr std::size_t kCount = (std::size_t{1} << 31) + 5;
  const auto device = make_cuda_device(card);
  Mirror mirror{*device};
  auto* squares = mirror.zeros<SquareSum>(1);
  Buffer buffer;
  try {
    buffer = device->allocate(kCount * sizeof(float));
  } catch (const std::bad_alloc&) {
    throw Skip{"it needs 8 GiB of the card's memory"};
  }
  auto* values = buffer.as<float>();
  device->zero(values, buffer.size());
  device->copy(values + kCount - 1, mirror.upload(std::vector{3.0F}), sizeof(float));
  device->dense().add(values, values, kCount, DType::kFloat32);
  device->updates().update({.weights = values}, values, kCount, {.learning_rate = 0.25});
  device->dense().add_squares(squares, values, kCount);
  expect(mirror.download(squares, 1)[0].value() == 4.5 * 4.5, "each kernel reaches the last element");
}

int run_all() {
  const std::vector<GpuInfo> gpus = visible_gpus();
  if (gpus.empty()) return run("kernels", [] { throw Skip{"there is no GPU"}; });
  int failures = 0;
  for (int card = 0; card < std::ssize(gpus); ++card) {
    const auto check = [&](const char* name, const std::function<void(int)>& body) {
      failures += run(text("GPU ", card, " (", gpus[card].name, "): ", name), [&] { body(card); }) == kExitFailed;
    };
    check("the build supports it", [&](int) { require_supported(gpus[card]); });
    check("kernels match the CPU", kernels_match_the_cpu);
    check("an event holds another stream", an_event_holds_another_stream);
    check("a lack of memory leaves it usable", a_lack_of_memory_leaves_the_card_usable);
    check("indices pass 2^31", indices_pass_two_to_the_31);
  }
  return failures == 0 ? kExitFinished : kExitFailed;
}

}  // namespace
}  // namespace lockstep::harness

int main() { return lockstep::harness::run_all(); }
