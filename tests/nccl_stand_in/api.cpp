// A stand-in for the NCCL functions that Lockstep calls, on host memory. Where NCCL would crash, hang or sum wrongly
// on a broken rule, it returns an error. There being no stream, a call stays in progress until its data has arrived.
#include <atomic>
#include <optional>
#include <set>
#include <utility>

#include "tests/nccl_stand_in/member.h"
#include "tests/nccl_stand_in/tally.h"

using lockstep::nccl_stand_in::Call;
using lockstep::nccl_stand_in::Member;
using lockstep::nccl_stand_in::Rejection;

// Never freed, so that a use after destruction can be detected.
struct ncclComm {
  std::optional<Member> member;
  ncclResult_t state = ncclInProgress;
  int launches = 0;
  int idle_polls = 1;
  bool finalized = false;
  std::atomic<bool> entered{false};
};

namespace {

// These are global, since NCCL's interface has no handle on which to keep them.
thread_local int group_depth = 0;
thread_local std::set<ncclComm_t> grouped;
thread_local std::string last_error;
std::atomic<int> rejected, aborted, destroyed, sends;
std::atomic<bool> ends_held;

void require(bool holds, ncclResult_t otherwise, const char* why) {
  if (!holds) throw Rejection{otherwise, why};
}

template <class Body>
ncclResult_t answer(const Body& body) {
  try {
    return body();
  } catch (const Rejection& rejection) {
    ++rejected;
    last_error = rejection.what();
    return rejection.result;
  }
}

template <class Body>
ncclResult_t enter(ncclComm_t comm, const Body& body) {
  return answer([&] {
    require(comm != nullptr, ncclInvalidArgument, "the communicator is null");
    require(!comm->entered.exchange(true), ncclInvalidUsage, "two threads are inside one communicator");
    const ncclResult_t result = answer([&] {
      require(comm->member.has_value(), ncclInvalidUsage, "the communicator was aborted or destroyed");
      return body();
    });
    comm->entered = false;
    return result;
  });
}

void require_ready(ncclComm_t comm) {
  require(comm->state != ncclInProgress, ncclInvalidArgument, "the call before is still in progress");
  require(comm->state == ncclSuccess, ncclInvalidUsage, "the communicator has failed, and can only be aborted");
  require(!comm->finalized, ncclInvalidUsage, "the communicator was finalized");
}

ncclResult_t poll(ncclComm_t comm) {
  if (comm->state == ncclInProgress && comm->idle_polls-- <= 0) {
    comm->state = answer([&] { return comm->member->progress() ? ncclSuccess : ncclInProgress; });
  }
  return comm->state;
}

// Two launches in three are in progress at first, even if they could finish at once.
ncclResult_t launch(ncclComm_t comm) {
  comm->state = ncclInProgress;
  comm->idle_polls = ++comm->launches % 3;
  return poll(comm);
}

template <class Body>
ncclResult_t enqueue(ncclComm_t comm, const Body& body) {
  return enter(comm, [&] {
    require_ready(comm);
    body(*comm->member);
    if (group_depth == 0) return launch(comm);
    grouped.insert(comm);
    return ncclSuccess;
  });
}

}  // namespace

lockstep::nccl_stand_in::Tally lockstep::nccl_stand_in::tally() { return {rejected, aborted, destroyed, sends}; }

void lockstep::nccl_stand_in::hold_ends(bool held) {
  ends_held = held;
  ends_held.notify_all();
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  return answer([&] {
    *uniqueId = lockstep::nccl_stand_in::make_id();
    return ncclSuccess;
  });
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank, ncclConfig_t* config) {
  *comm = nullptr;
  return answer([&] {
    const ncclConfig_t fresh = NCCL_CONFIG_INITIALIZER;
    require(config != nullptr && config->magic == fresh.magic, ncclInvalidArgument, "the config is not initialized");
    require(config->blocking == 0, ncclInvalidUsage, "a blocking communicator cannot be aborted safely");
    auto made = std::make_unique<ncclComm>();
    made->member.emplace(commId, rank, nranks);
    *comm = made.release();
    return ncclInProgress;
  });
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  return enter(comm, [&] {
    *asyncError = poll(comm);
    return ncclSuccess;
  });
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t /*stream*/) {
  return enqueue(
      comm, [&](Member& member) { member.reduce(sendbuff, recvbuff, {Call::kAllReduce, count, datatype, 0, op}); });
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t /*stream*/) {
  return enqueue(comm, [&](Member& member) {
    member.reduce(sendbuff, recvbuff, {Call::kReduceScatter, recvcount, datatype, 0, op});
  });
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t /*stream*/) {
  return enqueue(
      comm, [&](Member& member) { member.all_gather(sendbuff, recvbuff, {Call::kAllGather, sendcount, datatype}); });
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype, int root,
                           ncclComm_t comm, cudaStream_t /*stream*/) {
  return enqueue(
      comm, [&](Member& member) { member.broadcast(sendbuff, recvbuff, {Call::kBroadcast, count, datatype, root}); });
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t /*stream*/) {
  ++sends;
  return enqueue(comm, [&](Member& member) { member.send(sendbuff, {Call::kPointToPoint, count, datatype}, peer); });
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t /*stream*/) {
  return enqueue(comm, [&](Member& member) { member.receive(recvbuff, {Call::kPointToPoint, count, datatype}, peer); });
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  return answer([] {
    require(group_depth > 0, ncclInvalidUsage, "no group is open");
    ncclResult_t worst = ncclSuccess;
    if (--group_depth > 0) return worst;
    for (ncclComm_t comm : std::exchange(grouped, {})) {
      const ncclResult_t result = enter(comm, [&] { return launch(comm); });
      if (result != ncclSuccess && (worst == ncclSuccess || worst == ncclInProgress)) worst = result;
    }
    return worst;
  });
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return enter(comm, [&] {
    require_ready(comm);
    comm->finalized = true;
    return launch(comm);
  });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  ends_held.wait(true);
  return enter(comm, [&] {
    require(comm->finalized && comm->state == ncclSuccess, ncclInvalidUsage, "destroy can hang before finalize ends");
    comm->member.reset();
    ++destroyed;
    return ncclSuccess;
  });
}

// As with NCCL between GPUs, the peers are not told.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  ends_held.wait(true);
  return enter(comm, [&] {
    comm->member.reset();
    ++aborted;
    return ncclSuccess;
  });
}

const char* ncclGetErrorString(ncclResult_t result) {
  if (result == ncclInvalidArgument) return "invalid argument";
  if (result == ncclInvalidUsage) return "invalid usage";
  return result == ncclSystemError ? "system error" : "no error";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return last_error.c_str(); }
