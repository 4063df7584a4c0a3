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
  switch (severity) {
    case Severity::kDetail:
      state_->logger.log(spdlog::level::debug, message);
      break;
    case Severity::kInfo:
      state_->logger.log(spdlog::level::info, message);
      break;
    case Severity::kWarning:
      state_->logger.log(spdlog::level::warn, std::string_view{text("warning: ", message)});
      break;
    case Severity::kError:
      state_->logger.log(spdlog::level::err, std::string_view{text("error: ", message)});
      break;
  }
  if (!state_->status.empty()) State::draw(state_->status);
}

void Console::show_details(bool shown) { state_->logger.set_level(shown ? spdlog::level::debug : spdlog::level::info); }

void Console::set_status(std::string line) {
  const std::scoped_lock lock{state_->mutex};
  if (!line.empty() || !state_->status.empty()) State::draw(line);
  state_->status = std::move(line);
}

}  // namespace lockstep
