#include "python/src/fit/loader_socket.h"

#include <ATen/ops/empty.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/error.h"
#include "worker/compute/compute.h"

namespace lockstep {
namespace {

// `transfer` is send() or recv(), either of which may stop short.
template <class Byte, class Transfer>
void transfer_all(std::span<Byte> bytes, Transfer transfer) {
  while (!bytes.empty()) {
    const ssize_t count = transfer(bytes);
    if (count == 0 || (count < 0 && errno != EINTR)) throw SocketFailed{count < 0 && errno == EAGAIN};
    if (count > 0) bytes = bytes.subspan(count);
  }
}

void send_bytes(int socket, const void* data, std::size_t size) {
  transfer_all(std::span{static_cast<const char*>(data), size},
               [&](auto rest) { return ::send(socket, rest.data(), rest.size(), MSG_NOSIGNAL); });
}

void receive_bytes(int socket, void* data, std::size_t size) {
  transfer_all(std::span{static_cast<char*>(data), size},
               [&](auto rest) { return ::recv(socket, rest.data(), rest.size(), MSG_WAITALL); });
}

void discard_bytes(int socket, std::size_t size) {
  std::array<char, 1 << 16> sink{};
  for (; size > 0; size -= std::min(size, sink.size())) receive_bytes(socket, sink.data(), std::min(size, sink.size()));
}

// One byte, with room for a descriptor beside it.
struct DescriptorMessage {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr whole{.msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
};

FileDescriptor receive_descriptor(int socket) {
  DescriptorMessage message;
  transfer_all(std::span{&message.byte, 1}, [&](auto) { return ::recvmsg(socket, &message.whole, MSG_CMSG_CLOEXEC); });
  const cmsghdr* const header = CMSG_FIRSTHDR(&message.whole);
  if (header == nullptr) throw SocketFailed{false};
  int descriptor = -1;
  std::memcpy(&descriptor, CMSG_DATA(header), sizeof descriptor);
  return FileDescriptor{descriptor};
}

// A message is a label, a count, and that many items.
template <class List>
void send_message(int socket, std::int64_t label, const List& list) {
  const std::array<std::int64_t, 2> head{label, std::ssize(list)};
  send_bytes(socket, head.data(), sizeof head);
  send_bytes(socket, list.data(), list.size() * sizeof list[0]);
}

std::array<std::int64_t, 2> receive_head(int socket) {
  std::array<std::int64_t, 2> head{};
  receive_bytes(socket, head.data(), sizeof head);
  return head;
}

template <class List>
List receive_list(int socket, std::int64_t count) {
  List list(count, typename List::value_type{});
  receive_bytes(socket, list.data(), list.size() * sizeof list[0]);
  return list;
}

// A reply with a negative label is an error, with its text. Otherwise it lists the tensors, and the label is the size
// of those that are not shared. The descriptors of new segments follow, and then those tensors' bytes.
enum Description : std::uint8_t { kType, kSlot, kFreshBytes, kDimensions, kSizes };
constexpr std::int64_t kMayShare = 1 << 8;  // In a request's label.
constexpr std::int64_t kFailed = -1;
constexpr std::int64_t kInputError = -2;
constexpr std::int64_t kBadSampleBase = -3;  // A bad sample's label is this minus its index.

void send_tensors(int socket, const std::vector<at::Tensor>& tensors, BatchMemory& memory) {
  std::int64_t bytes = 0;
  std::vector<std::int64_t> descriptions;
  std::vector<int> descriptors;
  std::vector<at::Tensor> unshared;
  for (const at::Tensor& tensor : tensors) {
    const auto [slot, fresh] = memory.hand_over(tensor);
    if (fresh != nullptr) descriptors.push_back(fresh->descriptor());
    if (slot < 0) bytes += static_cast<std::int64_t>(unshared.emplace_back(tensor).nbytes());
    descriptions.insert(descriptions.end(), {static_cast<std::int64_t>(tensor.scalar_type()), slot,
                                             fresh != nullptr ? std::ssize(*fresh) : 0, tensor.dim()});
    descriptions.insert(descriptions.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
  send_message(socket, bytes, descriptions);
  for (const int descriptor : descriptors) send_descriptor(socket, 0, descriptor);
  for (const at::Tensor& tensor : unshared) send_bytes(socket, tensor.const_data_ptr(), tensor.nbytes());
}

// A failure leaves the two ends at odds about their segments, so the loader is replaced.
void map_segment(int socket, std::size_t slot, std::size_t bytes, BatchSegments& segments) {
  segments.resize(std::max(segments.size(), slot + 1));
  try {
    segments[slot] = std::make_shared<shm::Segment>(receive_descriptor(socket), bytes);
  } catch (const std::system_error&) {
    throw SocketFailed{false, /*cannot_map=*/true};
  }
  segments[slot]->close_descriptor();
}

}  // namespace

void send_descriptor(int socket, char message, int descriptor, int flags) {
  DescriptorMessage sent{message};
  cmsghdr* const header = CMSG_FIRSTHDR(&sent.whole);
  *header = {.cmsg_len = CMSG_LEN(sizeof descriptor), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
  std::memcpy(CMSG_DATA(header), &descriptor, sizeof descriptor);
  transfer_all(std::span{&message, 1}, [&](auto) { return ::sendmsg(socket, &sent.whole, MSG_NOSIGNAL | flags); });
}

pid_t receive_greeting(int socket) { return static_cast<pid_t>(receive_head(socket)[0]); }

void send_request(int socket, const LoaderRequest& request, bool may_share) {
  send_message(socket, static_cast<std::int64_t>(request.job) + (may_share ? kMayShare : 0), request.numbers);
  if (BatchMemory unshared; request.job >= LoaderJob::kReadStream) send_tensors(socket, request.tensors, unshared);
}

std::vector<at::Tensor> receive_tensors(int socket, BatchSegments& segments) {
  const auto [label, count] = receive_head(socket);
  if (label == kFailed) throw std::runtime_error{receive_list<std::string>(socket, count)};
  if (label == kInputError) throw InputError{receive_list<std::string>(socket, count)};
  if (label < 0) throw BadSample{kBadSampleBase - label, receive_list<std::string>(socket, count)};
  const auto descriptions = receive_list<std::vector<std::int64_t>>(socket, count);
  std::vector<at::Tensor> tensors;
  std::vector<std::pair<std::size_t, at::IntArrayRef>> unshared;
  const auto type_of = [](at::IntArrayRef description) { return static_cast<at::ScalarType>(description[kType]); };
  const auto sizes_of = [](at::IntArrayRef description) { return description.slice(kSizes, description[kDimensions]); };
  for (at::IntArrayRef rest{descriptions}; !rest.empty(); rest = rest.slice(kSizes + rest[kDimensions])) {
    if (rest[kFreshBytes] > 0) map_segment(socket, rest[kSlot], rest[kFreshBytes], segments);
    if (rest[kSlot] < 0) unshared.emplace_back(tensors.size(), rest);
    tensors.push_back(rest[kSlot] < 0 ? at::Tensor{} : tensor_in(segments[rest[kSlot]], sizes_of(rest), type_of(rest)));
  }
  try {
    for (const auto& [at, description] : unshared) tensors[at] = at::empty(sizes_of(description), type_of(description));
  } catch (const std::exception&) {
    discard_bytes(socket, label);  // Out of memory. Keep the socket usable for the smaller micro-batch that follows.
    throw;
  }
  for (const auto& [at, description] : unshared) receive_bytes(socket, tensors[at].data_ptr(), tensors[at].nbytes());
  return tensors;
}

void serve_loads(int socket, const LoadFunction& load) {
  try {
    send_message(socket, ::getpid(), std::string_view{});
    BatchMemory memory;
    while (true) {
      const auto [label, count] = receive_head(socket);
      memory.set_sharing(label >= kMayShare);
      LoaderRequest request{static_cast<LoaderJob>(label % kMayShare),
                            receive_list<std::vector<std::uint64_t>>(socket, count)};
      if (BatchSegments none; request.job >= LoaderJob::kReadStream) request.tensors = receive_tensors(socket, none);
      std::vector<at::Tensor> tensors;
      try {
        tensors = load(request, memory);
        for (at::Tensor& tensor : tensors) tensor = tensor.resolve_conj().resolve_neg().contiguous();
      } catch (const BadSample& bad) {
        send_message(socket, kBadSampleBase - bad.index(), message_of(bad));
        continue;
      } catch (const std::exception& error) {
        send_message(socket, dynamic_cast<const InputError*>(&error) != nullptr ? kInputError : kFailed,
                     message_of(error));
        continue;
      }
      send_tensors(socket, tensors, memory);
    }
  } catch (const SocketFailed&) {
    return;
  }
}

}  // namespace lockstep
