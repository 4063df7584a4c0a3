#pragma once

namespace lockstep::nccl_stand_in {

// What the stand-in has seen in this process. It shows a test the calls whose results our code has no use for.
struct Tally {
  int rejected = 0;
  int aborted = 0;
  int destroyed = 0;
};

Tally tally();

}  // namespace lockstep::nccl_stand_in
