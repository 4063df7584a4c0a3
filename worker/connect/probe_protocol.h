// What a worker and the child in which it tries NCCL say to each other, over a socket that keeps messages apart.
#pragma once

#include <optional>
#include <string>

#include "worker/launch/launcher.h"

namespace lockstep {

inline constexpr int kProbeSocket = 3;  // The child's end.

struct ProbeMessage {
  enum Kind : char {
    kOrders = 'O',     // To the child, once.
    kBroadcast = 'B',  // The child's part in one, and then the result.
    kProgress = 'P',   // The Fault to report if nothing more is heard.
    kVerdict = 'V',    // A Fault.
    kUnable = 'U',     // Why the child cannot try, which says nothing of NCCL.
  };

  Kind kind = kProgress;
  std::string body;

  void send(int socket) const;                             // A closed socket shows in the next receive.
  static std::optional<ProbeMessage> receive(int socket);  // Blocks. None once the other end is closed.
};

struct ProbeOrders {
  int rank = 0;
  int size = 1;
  int gpu = 0;
  Environment variables;

  [[nodiscard]] std::string encode() const;
  static std::optional<ProbeOrders> decode(const std::string& encoded);  // None if another release wrote it.
};

}  // namespace lockstep
