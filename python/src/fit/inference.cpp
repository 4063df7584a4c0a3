#include "python/src/fit/inference.h"

#include "base/text.h"
#include "worker/agreement/together.h"
#include "worker/settings/resolve.h"

namespace lockstep {
namespace {

void infer(const Settings& asked, Member& member, const MakeInferenceShare& make_share) {
  const std::unique_ptr<Communicator> communicator = member.connect();
  HostValues host{*communicator};
  const Settings settings = resolve(asked, {.cores = member.cores(), .has_card = member.gpu().has_value()});
  apply_process_settings(settings);
  InferenceShare share;
  member.set_progress(0, "loading");
  together(host, [&] {
    share = make_share(settings, member.rank(), member.size(), member.gpu() ? text("cuda:", *member.gpu()) : "cpu");
  });
  require_alike(host, "what they predict", share.description, "Give every worker the same data and weights.");
  for (std::int64_t round = 0; round < share.rounds; ++round) {
    member.set_progress(round + 1, "evaluation");
    std::string mine;
    together(host, [&] { mine = share.run(round); });
    share.take_results(host.all_gather(mine));
  }
}

}  // namespace

int run_inference(const FitRequest& request, Launch& launch, Log& log, const MakeInferenceShare& make_share) {
  const ModelInfo model{.name = "prediction"};
  Settings settings;
  std::optional<std::string> problem;
  try {
    settings = read_fit_command(request, {&model, 1}).settings;
  } catch (const InputError& error) {
    problem = error.what();
  }
  if (!launch.agree_to_start(problem, log)) return kExitBadInput;
  std::optional<Member> member;
  try {
    infer(settings, member.emplace(launch, settings, log), make_share);
    member->leave();
    return kExitFinished;
  } catch (const AgreedFailure& failure) {
    if (launch.speaks_for_the_job()) log.error(failure.what());
    member->leave(failure.status());
    return failure.status();
  } catch (const InputError& error) {
    if (launch.speaks_for_the_job()) log.error(error.what());
    return kExitBadInput;
  } catch (const GroupError& error) {
    log.error(member ? member->explain(error) : error.what());
    return kExitFailed;
  }
}

}  // namespace lockstep
