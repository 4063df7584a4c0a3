#pragma once

#include "collectives/mpi/library.h"

namespace lockstep {

// Initializes and finalizes MPI, which a process can do only once. It must outlive all users of MPI, and be destroyed
// by the thread that made it. Other threads may call MPI in between, one at a time. A program that has initialized MPI
// itself must also finalize it, afterwards.
class MpiRuntime {
 public:
  // Both throw InputError: if there is no MPI, or if it cannot be called from more than one thread.
  MpiRuntime() : MpiRuntime(load_mpi()) {}
  explicit MpiRuntime(MpiLibrary library);
  MpiRuntime(const MpiRuntime&) = delete;
  MpiRuntime& operator=(const MpiRuntime&) = delete;
  ~MpiRuntime();

  [[nodiscard]] const MpiLibrary& library() const { return library_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] int size() const { return size_; }

  // MPI_Finalize waits for every rank with no deadline, so call this when a peer may never get there. A communicator on
  // this runtime calls it before it throws GroupError.
  void skip_finalize() { finalize_ = false; }

 private:
  MpiLibrary library_;
  int rank_ = 0;
  int size_ = 1;
  bool finalize_ = true;
};

}  // namespace lockstep
