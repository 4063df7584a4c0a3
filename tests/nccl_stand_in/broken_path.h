#pragma once

#include <cstdlib>
#include <sstream>
#include <string>

namespace lockstep::nccl_stand_in {

// NCCL_STAND_IN_FLAW="stall 1 2 shm" makes what rank 1 sends to rank 2 stall, in groups of more than two, by
// peer-to-peer and by shared memory. The flaws are stall, corrupt and crash; the paths are p2p, shm and net, each with
// those before it. Like NCCL, the stand-in chooses its path once in a process.
class BrokenPath {
 public:
  static const BrokenPath& of_this_process() {
    static const BrokenPath path;
    return path;
  }

  [[nodiscard]] std::string_view flaw(int from, int to, int size) const {
    return size > 2 && from == from_ && to == to_ ? std::string_view{flaw_} : "";
  }

 private:
  BrokenPath() {
    std::string last_broken;
    std::istringstream{variable("NCCL_STAND_IN_FLAW")} >> flaw_ >> from_ >> to_ >> last_broken;
    const bool by_p2p = variable("NCCL_P2P_DISABLE") != "1";
    const bool by_shm = !by_p2p && variable("NCCL_SHM_DISABLE") != "1";
    if (!by_p2p && last_broken != "net" && !(by_shm && last_broken == "shm")) flaw_.clear();
  }

  static std::string variable(const char* name) {
    const char* const value = std::getenv(name);
    return value == nullptr ? "" : value;
  }

  std::string flaw_;
  int from_ = -1;
  int to_ = -1;
};

}  // namespace lockstep::nccl_stand_in
