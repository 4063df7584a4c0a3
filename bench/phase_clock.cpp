// Times the PhaseClock calls that a step of one micro-batch makes, and prints the result as JSON.
#include <iostream>

#include "base/clock.h"
#include "worker/trainer/phases.h"

int main() {
  using namespace lockstep;
  using enum Phase;
  constexpr int kSteps = 200'000;
  PhaseClock clock;
  const Stopwatch watch;
  for (int step = 0; step < kSteps; ++step) {
    for (const Phase phase : {kInput, kForward, kForward, kInput, kForward, kBackward, kCommunication})
      clock.enter(phase);
    clock.settle(clock.lap());
    for (const Phase phase : {kUpdate, kOther}) clock.enter(phase);
  }
  std::cout << R"({"step_ms": )" << watch.seconds() * 1e3 / kSteps << "}\n";
}
