#pragma once

namespace lockstep::nccl_stand_in {

// Counts the calls that the stand-in has seen in this process, so that a test can check calls with no visible result.
struct Tally {
  int rejected = 0;
  int aborted = 0;
  int destroyed = 0;
  int sends = 0;
};

Tally tally();

void hold_ends(bool held);  // While they are held, ncclCommDestroy() and ncclCommAbort() do not return.

}  // namespace lockstep::nccl_stand_in
