// Tells the thread sanitizer what gRPC promises. gRPC is not instrumented, so the sanitizer cannot see its locks and
// would take every hand-over between threads for a race. Linked into a test, these functions wrap gRPC's own.
#include <dlfcn.h>
#include <grpc/grpc.h>

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizer's own names.
extern "C" void __tsan_acquire(void* address);
extern "C" void __tsan_release(void* address);
// NOLINTEND(bugprone-reserved-identifier)

namespace {

char started_servers;  // Only its address counts.

template <class Function>
Function* real(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

// What is done before an operation starts comes before its completion.
grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag, void* reserved) {
  static const auto next = real(grpc_call_start_batch, __func__);
  if (tag != nullptr) __tsan_release(tag);
  return next(call, ops, nops, tag, reserved);
}

// A server is built before it is called.
void grpc_server_start(grpc_server* server) {
  static const auto next = real(grpc_server_start, __func__);
  __tsan_release(&started_servers);
  next(server);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* cq, gpr_timespec deadline, void* reserved) {
  static const auto next = real(grpc_completion_queue_next, __func__);
  const grpc_event event = next(cq, deadline, reserved);
  if (event.type != GRPC_OP_COMPLETE) return event;
  __tsan_acquire(&started_servers);
  __tsan_acquire(event.tag);
  return event;
}
