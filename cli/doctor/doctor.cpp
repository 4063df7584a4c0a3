#include <unistd.h>

#include <iostream>
#include <mutex>

#include "base/console.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/doctor/host.h"
#include "cli/doctor/report.h"
#include "cli/flags.h"
#include "collectives/host_values.h"
#include "worker/launch/process.h"
#include "worker/membership/launch.h"

namespace lockstep {
namespace {

using namespace doctor;

struct Request {
  Settings settings;
  bool json = false;
  std::optional<std::string> help;
};

Request parse(std::span<const std::string> arguments) {
  Request request;
  CLI::App app{"Checks the hosts and the paths between ranks, and gives a fix for what it finds.", "lockstep doctor"};
  app.footer(
      "Start it as you would start workers. By itself it starts a rank for each GPU, or two on the CPU.\n"
      "Examples:\n  lockstep doctor\n  mpirun -np 16 --host node-a:8,node-b:8 lockstep doctor");
  add_connection_flags(app, request.settings);
  app.add_flag("--json", request.json, "Print one JSON object");
  if (!parse_arguments(app, arguments)) request.help = app.help();
  return request;
}

// Turns the warnings of a job's start-up into findings.
class WarningCollector final : public Log {
 public:
  explicit WarningCollector(Log& console) : console_(console) {}

  void write(Severity severity, std::string_view message) override {
    if (severity != Severity::kWarning) return console_.write(severity, message);
    const std::scoped_lock lock{mutex_};
    findings_.push_back(from_message("start-up", Level::kWarning, std::string{message}));
  }

  Findings take() {
    const std::scoped_lock lock{mutex_};
    return std::exchange(findings_, {});
  }

 private:
  Log& console_;
  std::mutex mutex_;
  Findings findings_;
};

void append(Findings& findings, const Findings& more) { findings.insert(findings.end(), more.begin(), more.end()); }

// Replaces this process by a `lockstep run` of doctors. Returns instead if this host can have only one rank.
void exec_local_job(const Host& host, const Settings& settings, std::span<const std::string> arguments) {
  if (settings.transport == TransportChoice::kMpi) return;
  const bool on_gpus = !host.cards.empty() && settings.device != DeviceChoice::kCpu;
  if (on_gpus && host.cards.size() == 1) return;
  const std::string self = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<std::string> words{self,        "run", "-n", text(on_gpus ? host.cards.size() : 2),
                                 "--program", self,  "--", "doctor"};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers(words.size() + 1);
  for (std::size_t index = 0; index < words.size(); ++index) pointers[index] = words[index].data();
  // A new process image, as the threads that CUDA has started would take the launcher's signals.
  ::execv(self.c_str(), pointers.data());
  throw std::system_error{errno, std::generic_category(), "cannot start the ranks"};
}

Report examine_together(Member& member, const Host& host, WarningCollector& warnings) {
  const std::unique_ptr<Communicator> communicator = member.connect();
  Report report{.transport = communicator->transport(), .pairs = measure_pairs(*communicator)};
  for (int rank = 0; rank < member.size(); ++rank) report.hosts.push_back(member.host(rank));
  Findings mine = examine(host, member.size());
  append(mine, warnings.take());
  if (member.size() > 1) {
    mine.push_back({"start-up", text("Transfers and all-reduces among ", member.size(), " ranks are right over ",
                                     report.transport, ".")});
  }
  report.findings = merge(HostValues{*communicator}.all_gather(encode(mine)));
  append(report.findings, examine_pairs(report.pairs, report.hosts));
  return report;
}

// The report for when the ranks cannot connect.
Report examine_alone(const Host& host, WarningCollector& warnings, const std::string& failure) {
  Report report{.hosts = {host.name}, .findings = examine(host, 1)};
  append(report.findings, warnings.take());
  report.findings.push_back(from_message("start-up", Level::kProblem, failure));
  return report;
}

}  // namespace

int doctor_command(std::span<const std::string> arguments) {
  Launch launch;
  Console console;
  Request request;
  std::optional<std::string> problem;
  try {
    request = parse(arguments);
  } catch (const InputError& error) {
    problem = error.what();
  }
  if (!launch.agree_to_start(problem, console)) return kExitBadInput;
  if (request.help) {
    if (launch.speaks_for_the_job()) std::cout << *request.help;
    return kExitFinished;
  }
  console.show_details(request.settings.verbose);
  const Host host = inspect_this_host();
  if (request.settings.coordinator.empty() && detect_launcher(host.environment).name.empty()) {
    exec_local_job(host, request.settings, arguments);
  }

  WarningCollector warnings{console};
  std::optional<Member> member;
  const auto conclude = [&](const Report& report) {
    if (member ? member->rank() == 0 : launch.speaks_for_the_job()) {
      std::cout << (request.json ? as_json(report) : as_text(report)) << std::flush;
    }
    return report.count(Level::kProblem) == 0 ? kExitFinished : kExitFailed;
  };
  Report report;
  try {
    member.emplace(launch, request.settings, warnings);
    report = examine_together(*member, host, warnings);
  } catch (const InputError& error) {
    return conclude(examine_alone(host, warnings, error.what()));
  } catch (const GroupError& error) {
    // The start-up test's message already names the cause. For other errors, ask the coordinator who is at fault.
    const std::string what = error.what();
    const std::string why = member && !what.starts_with("start-up test") ? member->explain(error) : what;
    return conclude(examine_alone(host, warnings, why));
  }
  const int status = conclude(report);
  member->leave();
  return status;
}

}  // namespace lockstep
