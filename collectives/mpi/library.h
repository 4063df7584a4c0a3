// MPI's calls, bound at run time, so that one build serves Open MPI, MPICH and hosts with neither.
#pragma once

#include <bit>
#include <cstdint>
#include <string>

#include "base/error.h"

namespace lockstep {

inline constexpr const char* kLibmpiVariable = "LOCKSTEP_LIBMPI";  // A library's path or name, or "none".

// An address in Open MPI's ABI, and an int in MPICH's. Either is passed in one register, and an int that MPI stores
// lands in the low half, so one set of signatures serves both.
using MpiHandle = std::uintptr_t;
static_assert(std::endian::native == std::endian::little);

// The library is never unloaded, since it leaves threads and exit handlers behind. Calls return 0 or an error code.
struct MpiLibrary {
  std::string path;
  std::string version;  // "Open MPI v5.0.8"

  MpiHandle comm_world = 0;
  MpiHandle byte = 0;
  MpiHandle float32 = 0;
  MpiHandle sum = 0;
  MpiHandle errors_return = 0;
  MpiHandle request_null = 0;
  std::intptr_t status_ignore = 0;  // These two stand in for pointers.
  std::intptr_t in_place = 0;

  int (*initialized)(int* flag) = nullptr;
  int (*init_thread)(int* argc, char*** argv, int required, int* provided) = nullptr;
  int (*query_thread)(int* provided) = nullptr;
  int (*finalize)() = nullptr;
  int (*error_string)(int code, char* message, int* length) = nullptr;
  int (*comm_set_errhandler)(MpiHandle comm, MpiHandle handler) = nullptr;
  int (*comm_rank)(MpiHandle comm, int* rank) = nullptr;
  int (*comm_size)(MpiHandle comm, int* size) = nullptr;
  int (*comm_idup)(MpiHandle comm, MpiHandle* copy, MpiHandle* request) = nullptr;
  int (*comm_free)(MpiHandle* comm) = nullptr;
  int (*isend)(const void* data, int count, MpiHandle type, int to, int tag, MpiHandle comm,
               MpiHandle* request) = nullptr;
  int (*irecv)(void* data, int count, MpiHandle type, int from, int tag, MpiHandle comm, MpiHandle* request) = nullptr;
  int (*test)(MpiHandle* request, int* done, std::intptr_t status) = nullptr;
  int (*cancel)(MpiHandle* request) = nullptr;
  int (*request_free)(MpiHandle* request) = nullptr;
  int (*allreduce)(std::intptr_t in_place, void* data, int count, MpiHandle type, MpiHandle operation,
                   MpiHandle comm) = nullptr;

  [[nodiscard]] std::string describe(int code) const;
};

// There is no MPI to use. The message says what was looked for, and where.
class NoMpiError : public InputError {
 public:
  using InputError::InputError;
};

// Loads the first of: the library that LOCKSTEP_LIBMPI names; the one that the program has linked; the launcher's own;
// one on the loader's path. All but the first must have the launcher's ABI. Throws NoMpiError, or a plain InputError if
// the named library is unusable.
MpiLibrary load_mpi();

}  // namespace lockstep
