// The messages between a worker and the child in which it tries NCCL, one to a packet: a byte for the kind, then the
// body. That framing must never change, so that a child of another release can still answer kUnable.
#pragma once

#include <optional>
#include <string>

namespace lockstep {

inline constexpr int kProbeSocket = 3;  // The child's end.

struct ProbeMessage {
  enum Kind : char {
    kRequest = 'O',    // To the child, once: a wire::ProbeRequest.
    kBroadcast = 'B',  // From the child, its part in a broadcast; to the child, the result.
    kProgress = 'P',   // The Fault to report if nothing more is heard.
    kResult = 'V',     // The Fault that the test ended with.
    kUnable = 'U',     // Why the child cannot run the test. It does not count against NCCL.
  };

  Kind kind = kProgress;
  std::string body;

  void send(int socket) const;                             // A closed socket shows in the next receive.
  static std::optional<ProbeMessage> receive(int socket);  // Blocks. None once the other end is closed.
};

}  // namespace lockstep
