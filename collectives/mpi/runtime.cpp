#include "collectives/mpi/runtime.h"

#include <mpi.h>

#include "base/error.h"

namespace lockstep {

MpiRuntime::MpiRuntime() {
  int granted = MPI_THREAD_SINGLE;
  if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &granted) != MPI_SUCCESS) {
    throw std::runtime_error{
        "MPI could not start. Check that mpirun belongs to the MPI that this program was built with."};
  }
  if (granted < MPI_THREAD_SERIALIZED) {
    MPI_Finalize();
    throw InputError{
        "this MPI may be called from one thread only, and Lockstep needs MPI_THREAD_SERIALIZED. Use an MPI built with "
        "thread support, or start the job with `lockstep run`."};
  }
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  MPI_Comm_size(MPI_COMM_WORLD, &size_);
}

MpiRuntime::~MpiRuntime() {
  if (finalize_) MPI_Finalize();
}

}  // namespace lockstep
