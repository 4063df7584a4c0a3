#include "base/console.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <cstdio>
#include <mutex>

#include "base/text.h"

namespace lockstep {

struct Console::State {
  std::mutex mutex;
  spdlog::logger logger{"lockstep", std::make_shared<spdlog::sinks::stderr_sink_st>()};
  std::string status;

  static void draw(std::string_view line) { fmt::print(stderr, "\r{}\x1b[K", line); }
};

Console::Console() : state_(std::make_unique<State>()) { state_->logger.set_pattern("%H:%M:%S %v"); }

Console::~Console() {
  if (!state_->status.empty()) static_cast<void>(std::fputc('\n', stderr));
}

void Console::write(Severity severity, std::string_view message) {
  const std::scoped_lock lock{state_->mutex};
  if (!state_->status.empty()) State::draw("");
  const char* const prefix = severity == Severity::kError     ? "error: "
                             : severity == Severity::kWarning ? "warning: "
                                                              : "";
  const auto level = severity == Severity::kDetail ? spdlog::level::debug : spdlog::level::info;
  state_->logger.log(level, std::string_view{text(prefix, message)});
  if (!state_->status.empty()) State::draw(state_->status);
}

void Console::show_details(bool shown) { state_->logger.set_level(shown ? spdlog::level::debug : spdlog::level::info); }

void Console::set_status(std::string line) {
  const std::scoped_lock lock{state_->mutex};
  if (!line.empty() || !state_->status.empty()) State::draw(line);
  state_->status = std::move(line);
}

}  // namespace lockstep
