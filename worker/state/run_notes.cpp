#include "worker/state/run_notes.h"

#include <type_traits>

#include "proto/run.pb.h"

namespace lockstep {

namespace {

using WireMetrics = google::protobuf::RepeatedPtrField<wire::RunNotes::Metric>;

void put_metrics(const std::map<std::string, double>& metrics, WireMetrics& to) {
  for (const auto& [name, value] : metrics) {
    wire::RunNotes::Metric& metric = *to.Add();
    metric.set_name(name);
    metric.set_value(value);
  }
}

std::map<std::string, double> metrics_in(const WireMetrics& from) {
  std::map<std::string, double> metrics;
  for (const auto& metric : from) metrics[metric.name()] = metric.value();
  return metrics;
}

}  // namespace

std::string RunNotes::encode() const {
  wire::RunNotes message;
  message.set_begun(begun);
  message.set_first_step(first_step);
  message.set_observer_stops(observer_stops);
  message.set_observer_finishes(observer_finishes);
  wire::RunNotes::Step& step = *message.mutable_last_step();
  step.set_step(last_step.step);
  step.set_epoch(last_step.epoch);
  step.set_loss(last_step.loss);
  step.set_lr(last_step.lr);
  step.set_samples(last_step.samples);
  step.set_workers(last_step.workers);
  step.set_step_ms(last_step.step_ms);
  step.set_skipped(last_step.skipped);
  step.set_grad_norm(last_step.grad_norm);
  put_metrics(last_step.scalars, *step.mutable_scalars());
  if (evaluation) {
    message.mutable_evaluation()->set_samples(evaluation->samples);
    put_metrics(evaluation->metrics, *message.mutable_evaluation()->mutable_metrics());
  }
  return message.SerializeAsString();
}

RunNotes RunNotes::decode(const std::string& encoded) {
  wire::RunNotes message;
  if (!message.ParseFromString(encoded)) throw std::runtime_error{"the run's notes arrived damaged"};
  RunNotes notes{message.begun(), message.first_step(), message.observer_stops(), message.observer_finishes()};
  const wire::RunNotes::Step& step = message.last_step();
  notes.last_step = {step.step(),    step.epoch(),   step.loss(),    step.lr(),        step.samples(),
                     step.workers(), step.step_ms(), step.skipped(), step.grad_norm(), metrics_in(step.scalars())};
  if (message.has_evaluation()) {
    notes.evaluation = {message.evaluation().samples(), metrics_in(message.evaluation().metrics())};
  }
  return notes;
}

}  // namespace lockstep
