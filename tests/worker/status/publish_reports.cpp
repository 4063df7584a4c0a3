// Stands in for a job of any size: joins the coordinator at argv[1] as its one worker, and publishes each line of
// input.
#include <iostream>

#include "worker/membership/launch.h"

int main(int argc, char** argv) {
  using namespace lockstep;
  if (argc != 2) return 2;
  SilentLog log;
  Launch launch;
  Member member{launch, Settings{.device = DeviceChoice::kCpu, .coordinator = argv[1]}, log};
  for (std::string line; std::getline(std::cin, line);) member.publish(line);
  member.leave();
}
