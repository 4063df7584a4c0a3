#include "collectives/mpi/runtime.h"

#include <utility>

#include "base/text.h"

namespace lockstep {

MpiRuntime::MpiRuntime(MpiLibrary library) : library_(std::move(library)) {
  constexpr int kThreadSerialized = 2;  // In both ABIs.
  int running = 0;
  int granted = 0;
  library_.initialized(&running);
  if (running != 0) {
    skip_finalize();
    library_.query_thread(&granted);
  } else if (library_.init_thread(nullptr, nullptr, kThreadSerialized, &granted) != 0) {
    throw std::runtime_error{text("MPI could not start. Check that mpirun belongs to ", library_.path,
                                  ", or name its library in ", kLibmpiVariable, '.')};
  }
  if (granted < kThreadSerialized) {
    if (finalize_) library_.finalize();
    throw InputError{
        "this MPI may be called from one thread only, and Lockstep needs MPI_THREAD_SERIALIZED. Use an MPI built with "
        "thread support, or start the job with `lockstep run`."};
  }
  library_.comm_set_errhandler(library_.comm_world, library_.errors_return);
  library_.comm_rank(library_.comm_world, &rank_);
  library_.comm_size(library_.comm_world, &size_);
}

MpiRuntime::~MpiRuntime() {
  if (finalize_) library_.finalize();
}

}  // namespace lockstep
