#include "worker/run/announcement.h"

#include "base/text.h"

namespace lockstep {
namespace {

std::string describe_sharding(const Model& model, int shards, std::int64_t copies) {
  std::vector<std::string> parts;
  if (model.shards_dense() && !model.dense().empty()) parts.emplace_back("the dense optimizer's state");
  if (!model.sharded_tables().empty()) parts.push_back(counted(std::ssize(model.sharded_tables()), "table"));
  return text("Sharded: ", parts.empty() ? "nothing" : joined(parts, " and "), ", in ", shards, " shards with ",
              counted(copies, "owner"), " each.",
              model.tables().empty()
                  ? ""
                  : text(" Every worker holds all of ", counted(std::ssize(model.tables()), "other table"), "."));
}

}  // namespace

void announce_run(Trainer& trainer, Console& console) {
  const Replica& replica = trainer.replica();
  const Settings& settings = replica.settings;
  std::int64_t parameters = 0;
  for (const auto* kind : {&replica.model.dense(), &replica.model.tables()}) {
    for (const Parameter& parameter : *kind) parameters += parameter.tensor.numel();
  }
  bool takes_any_id = false;
  for (const Table* table : replica.model.sharded_tables()) {
    parameters += table->options().rows * table->options().width;
    takes_any_id |= table->options().rows == 0;
  }
  const Communicator& communicator = trainer.communicator();
  const BatchPlan& plan = trainer.plan();
  console.info(text(
      "Training ", settings.model, " (", counted(parameters, "parameter"),
      takes_any_id ? ", and a row for each id" : "", ") on ",
      plan.samples > 0 ? counted(plan.samples, "sample") : "a stream", ": ",
      trainer.last_step() > 0 ? counted(trainer.last_step(), "step") : counted(settings.epochs, "epoch") + " in steps",
      " of ", settings.batch, settings.exact ? text(", exact in micro-batches of ", settings.micro_batch) : ""));
  console.info(text(counted(communicator.size(), "worker"), " on ", replica.compute.device().type(),
                    communicator.size() > 1 ? " over " + communicator.transport() : "", ", ",
                    counted(settings.threads, "thread"), communicator.size() > 1 ? " each" : "", "; writing to ",
                    in_quotes(settings.out)));
  if (replica.shards)
    console.info(describe_sharding(replica.model, replica.shards->count(),
                                   std::min<std::int64_t>(settings.copies, communicator.size())));
  if (plan.block_order) {
    console.info(text(
        "Reading ", counted(std::ssize(plan.blocks.ends), "block"), " in ", counted(plan.partitions.count, "partition"),
        plan.shuffle
            ? text(", shuffled in a window of ",
                   counted(std::min(plan.block_order->window() * plan.partitions.count, plan.samples), "sample"))
            : "",
        "."));
  } else {
    if (settings.shuffle_window > 0) console.warn("--shuffle-window has no effect, as the data has no blocks");
    if (settings.partitions > 0 && plan.samples > 0)
      console.warn("--partitions has no effect on the training data, which has no blocks");
  }
  if (replica.counters.step > 0) console.info(text("Continuing after step ", replica.counters.step, "."));
  if (settings.patience > 0 && replica.task.evaluation_sets().empty()) {
    console.warn("--patience has no effect, as there is no evaluation data");
  }
}

}  // namespace lockstep
