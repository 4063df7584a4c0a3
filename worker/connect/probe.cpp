#include "worker/connect/probe.h"

#include <poll.h>

#include <algorithm>

#include "base/text.h"
#include "collectives/startup/fault.h"
#include "collectives/waiting.h"
#include "proto/worker.pb.h"
#include "worker/connect/probe_protocol.h"

namespace lockstep {
namespace {

using enum ProbeMessage::Kind;

// The workers exchange their children's states this often, so that one child's failure ends the others' wait.
constexpr Seconds kRound{0.25};

class ProbeSupervisor {
 public:
  ProbeSupervisor(ProbeProcess& child, const wire::ProbeRequest& request, const ProbeLimits& limits)
      : child_(child), limits_(limits) {
    if (child.why_not_started()) {
      unable(*child.why_not_started());
    } else {
      ProbeMessage{kRequest, request.SerializeAsString()}.send(child.socket());
    }
  }

  // Reads the child's messages for one round, or until it asks for a broadcast or ends its test.
  const ProbeMessage& listen() {
    // Only time in this loop counts as the child's silence, and at most a round for each poll, so that suspending the
    // worker does not time the child out.
    Stopwatch watch;
    for (const Deadline end = Deadline::after(kRound); state_.kind == kProgress && !end.passed();) {
      throw_if_aborted({.abort = limits_.abort});
      pollfd socket{.fd = child_.socket(), .events = POLLIN};
      const bool spoke = ::poll(&socket, 1, static_cast<int>(Wait::kLongestSleep.count() * 1000)) > 0;
      silence_ += std::min(Seconds{watch.lap()}, kRound);
      if (spoke) {
        receive();
      } else if (const Seconds limit = pending_fault_.stage == 0 ? limits_.start : limits_.call; silence_ > limit) {
        conclude(Fault::kStalled, text("for ", limit.count(), " s"));
      }
    }
    return state_;
  }

  void answer(const std::string& broadcast) {
    ProbeMessage{kBroadcast, broadcast}.send(child_.socket());
    state_ = {kProgress, pending_fault_.encode()};
  }

 private:
  void receive() {
    silence_ = {};
    const std::optional<ProbeMessage> message = ProbeMessage::receive(child_.socket());
    if (!message && !has_reported_) return unable("it " + child_.end());
    if (!message) return conclude(Fault::kFailed, "the process that tried it " + child_.end());
    if (message->kind == kUnable) return unable(message->body);
    has_reported_ = true;
    state_ = *message;
    if (state_.kind == kProgress) pending_fault_ = Fault::decode(state_.body);
  }

  void unable(const std::string& why) { state_ = {kUnable, text(in_quotes(child_.program()), ": ", why)}; }

  void conclude(Fault::Kind kind, std::string detail) {
    // Any other pending fault is wrong data, which came first and so is the cause.
    if (pending_fault_.kind == Fault::kStalled) {
      pending_fault_.kind = kind;
      pending_fault_.detail = std::move(detail);
    }
    state_ = {kResult, pending_fault_.encode()};
  }

  ProbeProcess& child_;
  const ProbeLimits& limits_;
  Fault pending_fault_{.kind = Fault::kStalled};
  ProbeMessage state_{kProgress, pending_fault_.encode()};
  Seconds silence_{0};
  bool has_reported_ = false;
};

}  // namespace

ProbeResult run_probe(ProbeProcess& child, int gpu, const Environment& variables, Bootstrap& bootstrap,
                      const ProbeLimits& limits, std::span<const std::string> hosts) {
  wire::ProbeRequest request;
  request.set_release(LOCKSTEP_VERSION);
  request.set_rank(bootstrap.rank());
  request.set_size(bootstrap.size());
  request.set_gpu(gpu);
  for (const auto& [name, value] : variables) (*request.mutable_variables())[name] = value;
  ProbeSupervisor supervisor{child, request, limits};
  while (true) {
    const ProbeMessage& mine = supervisor.listen();
    const std::vector<std::string> states = bootstrap.all_gather(static_cast<char>(mine.kind) + mine.body);
    const auto all_are = [&](char kind) {
      return std::ranges::all_of(states, [&](const std::string& state) { return state.starts_with(kind); });
    };
    if (all_are(kBroadcast)) {
      supervisor.answer(states.front().substr(1));
      continue;
    }
    bool failed = false;
    std::vector<Fault> faults(states.size());
    for (std::size_t rank = 0; rank < states.size(); ++rank) {
      const std::string& state = states[rank];
      if (state.starts_with(kUnable)) return {.why_not_run = text("on ", hosts[rank], ", ", state.substr(1))};
      if (state.starts_with(kProgress) || state.starts_with(kResult)) faults[rank] = Fault::decode(state.substr(1));
      failed = failed || (state.starts_with(kResult) && faults[rank].kind != Fault::kNone);
    }
    if (failed || all_are(kResult)) return {.complaint = blame(faults, hosts)};
  }
}

}  // namespace lockstep
