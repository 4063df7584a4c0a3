// The public header of Lockstep::collectives: dense and sparse collectives, without LibTorch.
#pragma once

#include "base/secret.h"
#include "collectives/call_signature.h"
#include "collectives/connect.h"
#include "collectives/mpi/bootstrap.h"
#include "collectives/sparse/sparse_all_reduce.h"

#ifdef LOCKSTEP_WITH_CUDA
#include "collectives/nccl/nccl_communicator.h"
#include "kernels/cuda/cuda_device.h"
#endif
