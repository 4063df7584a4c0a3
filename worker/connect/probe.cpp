#include "worker/connect/probe.h"

#include <poll.h>

#include <algorithm>

#include "base/text.h"
#include "collectives/startup/fault.h"
#include "collectives/waiting.h"

namespace lockstep {
namespace {

using enum ProbeMessage::Kind;

// The workers compare notes this often, so that one child's failure ends the others' wait.
constexpr Seconds kRound{0.25};

class Minder {
 public:
  Minder(ProbeProcess& child, const ProbeOrders& orders, const ProbeLimits& limits) : child_(child), limits_(limits) {
    if (child.why_not_started()) {
      unable(*child.why_not_started());
    } else {
      ProbeMessage{kOrders, orders.encode()}.send(child.socket());
    }
  }

  // Listens to the child for a round, or until it needs the others.
  const ProbeMessage& listen() {
    // Only time spent here counts as silence, and no more than was meant: not that of a worker which is stopped.
    Stopwatch watch;
    for (const Deadline end = Deadline::after(kRound); state_.kind == kProgress && !end.passed();) {
      throw_if_aborted({.abort = limits_.abort});
      pollfd socket{.fd = child_.socket(), .events = POLLIN};
      const bool spoke = ::poll(&socket, 1, static_cast<int>(Wait::kLongestSleep.count() * 1000)) > 0;
      silence_ += std::min(Seconds{watch.lap()}, kRound);
      if (spoke) {
        hear();
      } else if (const Seconds limit = feared_.stage == 0 ? limits_.start : limits_.call; silence_ > limit) {
        conclude(Fault::kStalled, text("for ", limit.count(), " s"));
      }
    }
    return state_;
  }

  void answer(const std::string& broadcast) {
    ProbeMessage{kBroadcast, broadcast}.send(child_.socket());
    state_ = {kProgress, feared_.encode()};
  }

 private:
  void hear() {
    silence_ = {};
    const std::optional<ProbeMessage> message = ProbeMessage::receive(child_.socket());
    if (!message && !heard_) return unable("it " + child_.end());
    if (!message) return conclude(Fault::kFailed, "the process that tried it " + child_.end());
    if (message->kind == kUnable) return unable(message->body);
    heard_ = true;
    state_ = *message;
    if (state_.kind == kProgress) feared_ = Fault::decode(state_.body);
  }

  void unable(const std::string& why) { state_ = {kUnable, text(in_quotes(child_.program()), ": ", why)}; }

  void conclude(Fault::Kind kind, std::string detail) {
    if (feared_.kind == Fault::kStalled) {  // Any other is wrong data, which came first.
      feared_.kind = kind;
      feared_.detail = std::move(detail);
    }
    state_ = {kVerdict, feared_.encode()};
  }

  ProbeProcess& child_;
  const ProbeLimits& limits_;
  Fault feared_{.kind = Fault::kStalled};
  ProbeMessage state_{kProgress, feared_.encode()};
  Seconds silence_{0};
  bool heard_ = false;
};

}  // namespace

ProbeResult run_probe(ProbeProcess& child, const ProbeOrders& orders, Bootstrap& bootstrap, const ProbeLimits& limits,
                      std::span<const std::string> hosts) {
  Minder minder{child, orders, limits};
  while (true) {
    const ProbeMessage& mine = minder.listen();
    const std::vector<std::string> states = bootstrap.all_gather(static_cast<char>(mine.kind) + mine.body);
    const auto all_are = [&](char kind) {
      return std::ranges::all_of(states, [&](const std::string& state) { return state.starts_with(kind); });
    };
    if (all_are(kBroadcast)) {
      minder.answer(states.front().substr(1));
      continue;
    }
    bool failed = false;
    std::vector<Fault> faults(states.size());
    for (std::size_t rank = 0; rank < states.size(); ++rank) {
      const std::string& state = states[rank];
      if (state.starts_with(kUnable)) return {.why_not_run = text("on ", hosts[rank], ", ", state.substr(1))};
      if (state.starts_with(kProgress) || state.starts_with(kVerdict)) faults[rank] = Fault::decode(state.substr(1));
      failed = failed || (state.starts_with(kVerdict) && faults[rank].kind != Fault::kNone);
    }
    if (failed || all_are(kVerdict)) return {.complaint = blame(faults, hosts)};
  }
}

}  // namespace lockstep
