#include "worker/state/run_notes.h"

#include <type_traits>

#include "proto/run.pb.h"

namespace lockstep {

static_assert(std::is_trivially_copyable_v<StepRecord>, "it travels as its bytes");

std::string RunNotes::encode() const {
  wire::RunNotes message;
  message.set_begun(begun);
  message.set_first_step(first_step);
  message.set_observer_stops(observer_stops);
  message.set_observer_finishes(observer_finishes);
  message.set_last_step(std::string{reinterpret_cast<const char*>(&last_step), sizeof last_step});
  if (evaluation) {
    message.mutable_evaluation()->set_samples(evaluation->samples);
    for (const auto& [name, value] : evaluation->metrics) {
      wire::RunNotes::Metric& metric = *message.mutable_evaluation()->add_metrics();
      metric.set_name(name);
      metric.set_value(value);
    }
  }
  return message.SerializeAsString();
}

RunNotes RunNotes::decode(const std::string& encoded) {
  wire::RunNotes message;
  if (!message.ParseFromString(encoded)) throw std::runtime_error{"the run's notes arrived damaged"};
  RunNotes notes{message.begun(), message.first_step(), message.observer_stops(), message.observer_finishes()};
  message.last_step().copy(reinterpret_cast<char*>(&notes.last_step), sizeof notes.last_step);
  if (message.has_evaluation()) {
    notes.evaluation = {message.evaluation().samples()};
    for (const auto& metric : message.evaluation().metrics()) notes.evaluation->metrics[metric.name()] = metric.value();
  }
  return notes;
}

}  // namespace lockstep
