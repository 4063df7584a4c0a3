// Runs under `mpirun -np 3`. All is real but the GPUs, which are the CPU, and NCCL, which is the stand-in.
#include <dlfcn.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nccl.h>

#include <map>

#include "collectives/mpi/library.h"
#include "collectives/sparse/sparse_all_reduce.h"
#include "tests/nccl_stand_in/tally.h"
#include "tests/support/messages.h"
#include "tests/worker/connect/stand_ins.h"
#include "worker/membership/launch.h"

namespace {

// Globals, as the C wrappers below have no other place for what they see.
std::string id_made;
bool id_sent_over_mpi = false;

}  // namespace

extern "C" ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  const ncclResult_t result =
      reinterpret_cast<decltype(&ncclGetUniqueId)>(dlsym(RTLD_NEXT, "ncclGetUniqueId"))(uniqueId);
  id_made.assign(uniqueId->internal, sizeof uniqueId->internal);
  return result;
}

// MPI's profiling interface lets a program watch its own calls.
extern "C" [[gnu::visibility("default")]] int MPI_Isend(const void* buf, int count, lockstep::MpiHandle datatype,
                                                        int dest, int tag, lockstep::MpiHandle comm,
                                                        lockstep::MpiHandle* request) {
  const std::string_view sent{static_cast<const char*>(buf), static_cast<std::size_t>(count)};
  if (!id_made.empty() && sent.find(id_made) != std::string_view::npos) id_sent_over_mpi = true;
  const auto real = reinterpret_cast<decltype(&MPI_Isend)>(dlsym(RTLD_DEFAULT, "PMPI_Isend"));
  return real(buf, count, datatype, dest, tag, comm, request);
}

namespace lockstep {
namespace {

void expect_dense_sum(Communicator& communicator) {
  std::vector<float> gradient(10'007);
  std::vector<float> expected(gradient.size());
  for (std::size_t i = 0; i < gradient.size(); ++i) {
    gradient[i] = static_cast<float>(i * (communicator.rank() + 1));
    expected[i] = static_cast<float>(i * 6);
  }
  communicator.all_reduce(gradient.data(), gradient.size(), DType::kFloat32);
  communicator.wait();
  EXPECT_EQ(gradient, expected);
}

// All ranks touch row 7, and each a row of its own.
void expect_sparse_sum(Communicator& communicator, SparseScheme scheme) {
  const auto mine = static_cast<float>(communicator.rank() + 1);
  const std::vector<std::int64_t> ids{7, 100 + communicator.rank()};
  const std::vector<float> values{mine, 10 * mine, -mine, 0.5F};
  const std::int64_t count = 2;
  const Rows rows{ids.data(), values.data(), &count, ids.size()};

  SparseAllReduce reduce{communicator, {{.rows = 1000, .width = 2}}, Link{1e-5, 1e9}, scheme};
  const Rows& sum = reduce({&rows, 1}).front();
  communicator.wait();

  using Table = std::map<std::int64_t, std::pair<float, float>>;
  Table found;
  const auto* summed = static_cast<const float*>(sum.values);
  for (std::int64_t row = 0; row < *sum.count; ++row) found[sum.ids[row]] = {summed[2 * row], summed[2 * row + 1]};
  EXPECT_EQ(*sum.count, 4);
  EXPECT_EQ(found, (Table{{7, {6, 60}}, {100, {-1, 0.5}}, {101, {-2, 0.5}}, {102, {-3, 0.5}}}));
}

TEST(NcclBootstrap, RegistersBroadcastsTheIdAndReduces) {
  RecordingLog log;
  Launch launch;
  Member member{launch, {}, log, std::make_unique<StandInGpus>(3)};
  ASSERT_EQ(member.size(), 3);
  EXPECT_EQ(member.gpu(), member.rank());
  EXPECT_THAT(log.lines(), testing::HasSubstr(text("rank ", member.rank(), " of 3 registered at 127.0.0.1:")));
  {
    const auto communicator = member.connect();
    EXPECT_EQ(communicator->transport(), "nccl");
    EXPECT_EQ(id_sent_over_mpi, member.rank() == 0);
    expect_dense_sum(*communicator);
    using enum SparseScheme;
    for (const SparseScheme scheme : {kAuto, kAllGather, kHashedOwners, kDense})
      expect_sparse_sum(*communicator, scheme);
  }
  member.leave();
  EXPECT_EQ(nccl_stand_in::tally().rejected, 0);
  EXPECT_EQ(nccl_stand_in::tally().destroyed, 1);
}

}  // namespace
}  // namespace lockstep
