#pragma once

namespace lockstep::nccl_stand_in {

// What the stand-in has seen in this process. It shows a test the calls whose results our code has no use for.
struct Tally {
  int rejected = 0;
  int aborted = 0;
  int destroyed = 0;
  int sends = 0;
};

Tally tally();

void hold_ends(bool held);  // While they are held, ncclCommDestroy() and ncclCommAbort() do not return.

}  // namespace lockstep::nccl_stand_in
