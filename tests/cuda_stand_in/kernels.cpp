// The CUDA sources, as the host compiler sees them through the stand-in's headers.
// NOLINTBEGIN(bugprone-suspicious-include): a source file has one language in CMake, and theirs is CUDA.
#include "kernels/cuda/dense.cu"
#include "kernels/cuda/ordering.cu"
#include "kernels/cuda/rows.cu"
#include "kernels/cuda/update.cu"
// NOLINTEND(bugprone-suspicious-include)
