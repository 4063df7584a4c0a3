#include <sys/resource.h>

#include <iostream>

#include "base/console.h"
#include "base/text.h"
#include "bench/collectives/output.h"
#include "cli/bench_request.h"
#include "cli/commands.h"
#include "worker/membership/launch.h"

namespace lockstep {
namespace {

BenchReport measure(Communicator& communicator, const MpiRuntime* mpi, const BenchRequest& request) {
  BenchHarness harness{communicator, request.length, mpi};
  BenchReport report = request.benchmark(harness);

  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  double peak_bytes = 1024.0 * static_cast<double>(usage.ru_maxrss);
  harness.take_greatest({&peak_bytes, 1});
  report.facts.insert(report.facts.end(), {{"max_resident_bytes", static_cast<std::int64_t>(peak_bytes)},
                                           {"ranks", communicator.size()},
                                           {"transport", communicator.transport()}});
  return report;
}

int run_as_member(Member& member, const MpiRuntime* mpi, const BenchRequest& request, Log& log) {
  try {
    const std::unique_ptr<Communicator> communicator = member.connect();
    const BenchReport report = measure(*communicator, mpi, request);
    if (member.rank() == 0) std::cout << (request.json ? as_json(report) : as_table(report)) << std::flush;
    member.leave();
    return kExitFinished;
  } catch (const GroupError& error) {
    log.error(member.explain(error));
  } catch (const std::bad_alloc&) {
    const std::string why =
        text("rank ", member.rank(), " has too little memory for this benchmark. Try a smaller one.");
    log.error(why);
    member.fail(why);
  }
  return kExitFailed;
}

}  // namespace

int bench_command(std::span<const std::string> arguments) {
  Launch launch;
  Console console;
  BenchRequest request;
  std::optional<std::string> problem;
  try {
    request = parse_bench_request(arguments);
  } catch (const InputError& error) {
    problem = error.what();
  }
  if (!launch.agree_to_start(problem, console)) return kExitBadInput;
  if (request.answer) {
    if (launch.speaks_for_the_job()) std::cout << *request.answer;
    return kExitFinished;
  }
  console.show_details(request.settings.verbose);
  try {
    Member member{launch, request.settings, console};
    return run_as_member(member, launch.mpi(), request, console);
  } catch (const InputError& error) {
    if (launch.speaks_for_the_job()) console.error(error.what());
    return kExitBadInput;
  }
}

}  // namespace lockstep
