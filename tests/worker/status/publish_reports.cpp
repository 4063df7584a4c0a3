// Joins the coordinator at argv[1] as its only worker, and publishes each line of standard input as a status report.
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
