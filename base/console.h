#pragma once

#include <memory>
#include <string>

#include "base/log.h"

namespace lockstep {

// The process's standard error: log lines and, below them, one status line that is redrawn in place.
class Console final : public Log {
 public:
  Console();
  ~Console() override;

  void write(Severity severity, std::string_view message) override;
  void show_details(bool shown);
  void set_status(std::string line);  // An empty line removes it. Only for a terminal.

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace lockstep
