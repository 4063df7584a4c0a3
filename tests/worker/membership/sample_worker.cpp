// A worker that only sums numbers, and misbehaves on request. Its arguments are KEY=VALUE; it prints a line of JSON
// when it has made its first step.
#include <unistd.h>

#include <array>
#include <csignal>
#include <iostream>
#include <map>
#include <thread>

#include "base/console.h"
#include "base/text.h"
#include "worker/membership/launch.h"

namespace lockstep {
namespace {

volatile std::sig_atomic_t stop_asked = 0;

class Arguments {
 public:
  Arguments(int argc, char** argv) {
    for (const std::string_view word : std::span{argv + 1, argv + argc}) {
      const std::size_t equals = word.find('=');
      values_.emplace(word.substr(0, equals), word.substr(equals + 1));
    }
  }

  [[nodiscard]] std::optional<std::string> word(const std::string& key) const {
    return values_.contains(key) ? std::optional{values_.at(key)} : std::nullopt;
  }

  [[nodiscard]] double number(const std::string& key, double otherwise = -1) const {
    return word(key) ? std::stod(*word(key)) : otherwise;
  }

  [[nodiscard]] Settings settings() const {
    const std::map<std::string, TransportChoice> transports{{"auto", TransportChoice::kAuto},
                                                            {"nccl", TransportChoice::kNccl},
                                                            {"shm", TransportChoice::kShm},
                                                            {"tcp", TransportChoice::kTcp},
                                                            {"mpi", TransportChoice::kMpi}};
    return {.threads = 1,
            .device = DeviceChoice::kCpu,
            .transport = transports.at(word("transport").value_or("auto")),
            .coordinator = word("coordinator").value_or(""),
            .timeout = number("timeout", 30),
            .stall_timeout = number("stall-timeout", 60),
            .tls_ca = word("tls-ca").value_or(""),
            .tls_cert = word("tls-cert").value_or(""),
            .tls_key = word("tls-key").value_or("")};
  }

 private:
  std::map<std::string, std::string> values_;
};

void misbehave(const Arguments& arguments, int rank) {
  if (arguments.number("stuck") == rank) std::this_thread::sleep_for(std::chrono::hours{1});
  if (arguments.number("throws") == rank) throw std::runtime_error{"the disk is full"};
  if (arguments.number("busy") != rank) return;
  for (const Deadline done = Deadline::after(Seconds{arguments.number("busy-for")}); !done.passed();) {
  }
}

int train(const Arguments& arguments, const Launch& launch, Member& member) {
  const auto communicator = member.connect();
  for (std::int64_t step = 1; static_cast<double>(step) <= arguments.number("steps", 3); ++step) {
    member.set_progress(step, "compute");
    std::this_thread::sleep_for(std::chrono::milliseconds{2});
    if (step == 2) misbehave(arguments, member.rank());
    member.set_progress(step, "reduce");
    std::array<std::int64_t, 2> sums{member.rank() + 1, stop_asked};
    communicator->all_reduce(sums.data(), sums.size(), DType::kInt64);
    communicator->wait();
    if (step == 1) {
      std::cout << text(R"({"rank": )", member.rank(), R"(, "size": )", member.size(), R"(, "pid": )", ::getpid(),
                        R"(, "sum": )", sums[0], R"(, "terminal": )", launch.output_is_terminal(),
                        R"(, "transport": ")", communicator->transport(), "\"}\n")
                << std::flush;
    }
    if (sums[1] > 0) return kExitStopped;
  }
  return kExitFinished;
}

int take_part(const Arguments& arguments, Launch& launch, Log& log) {
  Member member{launch, arguments.settings(), log};
  try {
    const int status = train(arguments, launch, member);
    member.leave();
    return status;
  } catch (const GroupError& error) {
    log.error(member.explain(error));
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {
    member.fail(error.what());
  }
  return kExitFailed;
}

int run(const Arguments& arguments) {
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1})
    static_cast<void>(std::signal(signal, [](int) { stop_asked = 1; }));
  Console console;
  console.show_details(arguments.word("verbose").has_value());
  Launch launch;
  try {
    return launch.agree_to_start(arguments.word("problem"), console) ? take_part(arguments, launch, console)
                                                                     : kExitBadInput;
  } catch (const InputError& error) {
    if (!launch.speaks_for_the_job()) return kExitBadInput;
    std::this_thread::sleep_for(Seconds{arguments.number("speak-after", 0)});
    console.error(error.what());
    return kExitBadInput;
  } catch (const GroupError& error) {
    console.error(error.what());
    return kExitFailed;
  }
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) { return lockstep::run({argc, argv}); }
