#include "worker/report/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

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

void Progress::log_latest() {
  if (!latest_logged_) console_.info(meter_.line());
  latest_logged_ = true;
}

// However the run ends, the last step that it took stays on the screen.
Progress::~Progress() {
  if (terminal_) console_.set_status("");
  log_latest();
}

void Progress::show(const StepRecord& step) {
  latest_logged_ = false;
  if (!meter_.record(step, clock_.seconds())) return;
  if (terminal_) {
    console_.set_status(meter_.bar(terminal_columns()));
  } else {
    log_latest();
  }
}

void Progress::show(std::int64_t step, const Evaluation& evaluation) {
  console_.info(evaluation_line(step, evaluation));
}

}  // namespace lockstep
