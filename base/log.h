#pragma once

#include <cstdint>
#include <string_view>

namespace lockstep {

enum class Severity : std::uint8_t { kDetail, kInfo, kWarning, kError };

// Where messages go. Thread-safe. By convention, only rank 0 logs a message that is the same on all ranks.
class Log {
 public:
  virtual ~Log() = default;
  virtual void write(Severity severity, std::string_view message) = 0;

  void detail(std::string_view message) { write(Severity::kDetail, message); }  // Shown with --verbose.
  void info(std::string_view message) { write(Severity::kInfo, message); }
  void warn(std::string_view message) { write(Severity::kWarning, message); }
  void error(std::string_view message) { write(Severity::kError, message); }
};

class SilentLog final : public Log {
 public:
  void write(Severity /*severity*/, std::string_view /*message*/) override {}
};

}  // namespace lockstep
