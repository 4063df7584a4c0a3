#include "worker/status/tracer.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <utility>

#include "base/text.h"

namespace lockstep::status {
namespace {

enum Track : std::uint8_t { kSteps, kHost, kGpu };
constexpr std::array kTrackNames{"steps", "phases", "phases on the GPU"};

template <class Item>
std::vector<std::vector<Item>> gather(HostValues& host, const std::vector<Item>& mine) {
  std::vector<std::vector<Item>> all;
  for (const std::string& bytes :
       host.all_gather({reinterpret_cast<const char*>(mine.data()), mine.size() * sizeof(Item)})) {
    std::vector<Item>& items = all.emplace_back(bytes.size() / sizeof(Item));
    if (!items.empty()) std::memcpy(items.data(), bytes.data(), bytes.size());
  }
  return all;
}

// Writes its JSON line by line, since a JSON tree of a million events would take a gigabyte.
class ChromeTrace {
 public:
  explicit ChromeTrace(double origin) : origin_(origin) {}

  void name_rank(int rank, std::string host) {
    std::ranges::replace_if(
        host, [](char letter) { return letter < ' ' || letter > '~' || letter == '"' || letter == '\\'; }, '?');
    describe(rank, kSteps, "process_name", text(R"("name":"rank )", rank, " (", host, ")\""));
    describe(rank, kSteps, "process_sort_index", text(R"("sort_index":)", rank));
    for (const Track track : {kSteps, kHost, kGpu}) {
      describe(rank, track, "thread_name", text(R"("name":")", kTrackNames[track], '"'));
    }
  }

  void add(int rank, Track track, std::string_view name, double begin, double end) {
    const auto microseconds = [&](double time) { return static_cast<std::int64_t>((time - origin_) * 1e6); };
    if (microseconds(end) <= microseconds(begin)) return;
    open(rank, track, name) << R"("ph":"X","ts":)" << microseconds(begin) << R"(,"dur":)"
                            << microseconds(end) - microseconds(begin) << "}";
  }

  [[nodiscard]] std::string close() const {
    return text(R"({"displayTimeUnit":"ms","traceEvents":[)", out_.view(), "\n]}\n");
  }

 private:
  std::ostream& open(int rank, Track track, std::string_view name) {
    return out_ << (out_.view().empty() ? "\n" : ",\n") << R"({"pid":)" << rank << R"(,"tid":)" << int{track}
                << R"(,"name":")" << name << R"(",)";
  }

  void describe(int rank, Track track, std::string_view what, std::string_view argument) {
    open(rank, track, what) << R"("ph":"M","args":{)" << argument << "}}";
  }

  double origin_;
  std::ostringstream out_;
};

}  // namespace

// No rank leaves a barrier before all have entered it, which bounds an offset from both sides.
std::vector<double> clock_offsets(Communicator& communicator, const std::function<double()>& now) {
  constexpr int kBarriers = 20;
  struct Visit {
    double entered = 0;
    double left = 0;
  };
  HostValues host{communicator};
  std::vector<Visit> mine(kBarriers);
  for (Visit& visit : mine) {
    visit.entered = now();
    host.barrier();
    visit.left = now();
  }
  const auto visits = gather(host, mine);
  std::vector<double> offsets;
  for (const std::vector<Visit>& theirs : visits) {
    double least = -std::numeric_limits<double>::infinity();
    double most = std::numeric_limits<double>::infinity();
    for (int at = 0; at < kBarriers; ++at) {
      least = std::max(least, visits[0][at].entered - theirs[at].left);
      most = std::min(most, visits[0][at].left - theirs[at].entered);
    }
    offsets.push_back(least <= 0 && most >= 0 ? 0 : (least + most) / 2);  // Ranks of one host share a clock.
  }
  return offsets;
}

void Tracer::joined(Communicator& communicator, const std::string& setting, std::int64_t steps_done) {
  HostValues host{communicator};
  range_ = read_step_range(host.broadcast(setting, /*root=*/0));
  if (!range_) return;
  begin_if_due(steps_done);
  std::int64_t tracing = clock_.keeps_spans() ? 1 : 0;  // A rank that joins mid-trace must call finish() too.
  host.sum({&tracing, 1});
  if (tracing > 0) clock_.keep_spans();
  step_began_ = steady_seconds();
}

void Tracer::begin_if_due(std::int64_t steps_done) {
  if (steps_done + 1 < range_->first || steps_done >= range_->last) return;
  clock_.keep_spans();
  began_ = true;
}

bool Tracer::after_step(std::int64_t step) {
  if (!range_) return false;
  const double begin = std::exchange(step_began_, steady_seconds());
  if (clock_.keeps_spans()) steps_.push_back({step, begin, step_began_});
  begin_if_due(step);
  return clock_.keeps_spans() && step >= range_->last;
}

std::optional<std::string> Tracer::finish(Communicator& communicator, const std::vector<std::string>& hosts) {
  if (!clock_.keeps_spans()) return std::nullopt;
  HostValues host{communicator};
  const auto phases = gather(host, clock_.take_spans());
  const auto steps = gather(host, std::exchange(steps_, {}));
  const std::vector<double> offsets = clock_offsets(communicator, steady_seconds);
  if (communicator.rank() != 0) return std::nullopt;

  double origin = std::numeric_limits<double>::infinity();
  for (int rank = 0; rank < communicator.size(); ++rank) {
    for (const PhaseSpan& span : phases[rank]) origin = std::min(origin, span.begin + offsets[rank]);
  }
  ChromeTrace trace{origin};
  for (int rank = 0; rank < communicator.size(); ++rank) {
    const double offset = offsets[rank];
    trace.name_rank(rank, hosts[rank]);
    for (const StepSpan& span : steps[rank]) {
      trace.add(rank, kSteps, text("step ", span.step), span.begin + offset, span.end + offset);
    }
    for (const PhaseSpan& span : phases[rank]) {
      trace.add(rank, span.on_card ? kGpu : kHost, kPhaseNames[static_cast<std::size_t>(span.phase)],
                span.begin + offset, span.end + offset);
    }
  }
  return trace.close();
}

}  // namespace lockstep::status
