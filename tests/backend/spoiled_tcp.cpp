// Stands in for a link that spoils data: it changes a bit of each long piece that a process reads with recvmsg().
#include <dlfcn.h>
#include <sys/socket.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's names are reserved.
extern "C" ssize_t recvmsg(int socket, msghdr* message, int flags) {
  const ssize_t got = reinterpret_cast<decltype(&recvmsg)>(dlsym(RTLD_NEXT, "recvmsg"))(socket, message, flags);
  if (got > 4096) static_cast<char*>(message->msg_iov[message->msg_iovlen - 1].iov_base)[1000] ^= 1;
  return got;
}
