#include "python/src/fit/loader_socket.h"

#include <ATen/ops/empty.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>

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

// A reply with a negative label is an error, with its text. Otherwise the label is the total size of the tensors, whose
// bytes follow the list of their types and shapes.
constexpr std::int64_t kFailed = -1;
constexpr std::int64_t kInputError = -2;
constexpr std::int64_t kBadSampleBase = -3;  // A bad sample's label is this minus its index.

void send_tensors(int socket, const std::vector<at::Tensor>& tensors) {
  std::int64_t bytes = 0;
  std::vector<std::int64_t> descriptions;
  for (const at::Tensor& tensor : tensors) {
    bytes += static_cast<std::int64_t>(tensor.nbytes());
    descriptions.insert(descriptions.end(), {static_cast<std::int64_t>(tensor.scalar_type()), tensor.dim()});
    descriptions.insert(descriptions.end(), tensor.sizes().begin(), tensor.sizes().end());
  }
  send_message(socket, bytes, descriptions);
  for (const at::Tensor& tensor : tensors) send_bytes(socket, tensor.const_data_ptr(), tensor.nbytes());
}

}  // namespace

pid_t receive_greeting(int socket) { return static_cast<pid_t>(receive_head(socket)[0]); }

void send_request(int socket, const LoaderRequest& request) {
  send_message(socket, static_cast<std::int64_t>(request.job), request.numbers);
  if (request.job >= LoaderJob::kReadStream) send_tensors(socket, request.tensors);
}

std::vector<at::Tensor> receive_tensors(int socket) {
  const auto [label, count] = receive_head(socket);
  if (label == kFailed) throw std::runtime_error{receive_list<std::string>(socket, count)};
  if (label == kInputError) throw InputError{receive_list<std::string>(socket, count)};
  if (label < 0) throw BadSample{kBadSampleBase - label, receive_list<std::string>(socket, count)};
  const auto descriptions = receive_list<std::vector<std::int64_t>>(socket, count);
  std::vector<at::Tensor> tensors;
  try {
    for (at::IntArrayRef rest{descriptions}; !rest.empty(); rest = rest.slice(2 + rest[1])) {
      tensors.push_back(at::empty(rest.slice(2, rest[1]), static_cast<at::ScalarType>(rest[0])));
    }
  } catch (const std::exception&) {
    discard_bytes(socket, label);  // Out of memory. Keep the socket usable for the smaller micro-batch that follows.
    throw;
  }
  for (const at::Tensor& tensor : tensors) receive_bytes(socket, tensor.data_ptr(), tensor.nbytes());
  return tensors;
}

void serve_loads(int socket, const LoadFunction& load) {
  try {
    send_message(socket, ::getpid(), std::string_view{});
    while (true) {
      const auto [job, count] = receive_head(socket);
      LoaderRequest request{static_cast<LoaderJob>(job), receive_list<std::vector<std::uint64_t>>(socket, count)};
      if (request.job >= LoaderJob::kReadStream) request.tensors = receive_tensors(socket);
      std::vector<at::Tensor> tensors;
      try {
        tensors = load(request);
        for (at::Tensor& tensor : tensors) tensor = tensor.resolve_conj().resolve_neg().contiguous();
      } catch (const BadSample& bad) {
        send_message(socket, kBadSampleBase - bad.index(), message_of(bad));
        continue;
      } catch (const std::exception& error) {
        send_message(socket, dynamic_cast<const InputError*>(&error) != nullptr ? kInputError : kFailed,
                     message_of(error));
        continue;
      }
      send_tensors(socket, tensors);
    }
  } catch (const SocketFailed&) {
    return;
  }
}

}  // namespace lockstep
