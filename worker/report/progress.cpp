#include "worker/report/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include "base/clock.h"
#include "worker/report/progress_meter.h"

namespace lockstep {
namespace {

// Asked at each redraw, since a window can be resized.
std::size_t terminal_columns() {
  for (const int descriptor : {STDERR_FILENO, STDOUT_FILENO}) {
    winsize size{};
    if (::ioctl(descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) return size.ws_col;
  }
  return 80;
}

}  // namespace

struct Progress::State {
  Console& console;
  bool terminal;
  ProgressMeter meter;
  Stopwatch clock;
  bool latest_logged = true;

  void log_latest() {
    if (!latest_logged) console.info(meter.line());
    latest_logged = true;
  }
};

Progress::Progress(Console& console, bool terminal, std::int64_t last_step)
    : state_(std::make_unique<State>(State{console, terminal, {terminal, last_step}})) {}

// However the run ends, the last step that it took stays on the screen.
Progress::~Progress() {
  if (state_->terminal) state_->console.set_status("");
  state_->log_latest();
}

void Progress::show(const StepRecord& step) {
  state_->latest_logged = false;
  if (!state_->meter.record(step, state_->clock.seconds())) return;
  if (state_->terminal) {
    state_->console.set_status(state_->meter.bar(terminal_columns()));
  } else {
    state_->log_latest();
  }
}

void Progress::show(std::int64_t step, const Evaluation& evaluation) {
  state_->console.info(evaluation_line(step, evaluation));
}

}  // namespace lockstep
