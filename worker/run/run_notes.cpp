#include "worker/run/run_notes.h"

#include <iomanip>
#include <sstream>
#include <type_traits>

namespace lockstep {
namespace {

template <class... Values>
void put(std::ostream& out, const Values&... values) {
  static_assert((std::is_trivially_copyable_v<Values> && ...));
  (out.write(reinterpret_cast<const char*>(&values), sizeof values), ...);
}

template <class... Values>
bool get(std::istream& in, Values&... values) {
  (in.read(reinterpret_cast<char*>(&values), sizeof values), ...);
  return !in.fail();
}

}  // namespace

std::string RunNotes::encode() const {
  std::ostringstream out;
  put(out, begun, first_step, observer_stops, observer_finishes, last_step);
  if (!evaluation) return out.str();
  put(out, evaluation->samples);
  for (const auto& [name, value] : evaluation->metrics) {
    put(out, value);
    out << std::quoted(name);
  }
  return out.str();
}

RunNotes RunNotes::decode(const std::string& encoded) {
  std::istringstream in{encoded};
  RunNotes notes;
  Evaluation evaluation;
  if (!get(in, notes.begun, notes.first_step, notes.observer_stops, notes.observer_finishes, notes.last_step,
           evaluation.samples))
    return notes;
  double value = 0;
  for (std::string name; get(in, value) && in >> std::quoted(name);) evaluation.metrics[name] = value;
  notes.evaluation = std::move(evaluation);
  return notes;
}

}  // namespace lockstep
