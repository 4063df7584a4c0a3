// Records log lines and error messages, for a test to check.
#pragma once

#include <gtest/gtest.h>

#include <initializer_list>
#include <mutex>
#include <string>

#include "base/error.h"
#include "base/log.h"

namespace lockstep {

class RecordingLog final : public Log {
 public:
  void write(Severity /*severity*/, std::string_view message) override {
    const std::scoped_lock lock{mutex_};
    lines_.append(message).append("\n");
  }

  [[nodiscard]] std::string lines() const {
    const std::scoped_lock lock{mutex_};
    return lines_;
  }

 private:
  mutable std::mutex mutex_;
  std::string lines_;
};

// The message of the error that `work` throws.
template <class Error = InputError, class Work>
std::string refusal_of(const Work& work) {
  try {
    static_cast<void>(work());
  } catch (const Error& error) {
    return error.what();
  }
  return "(nothing was thrown)";
}

inline testing::AssertionResult mentions(const std::string& message, std::initializer_list<std::string_view> parts) {
  for (const std::string_view part : parts) {
    if (message.find(part) == std::string::npos) {
      return testing::AssertionFailure() << "\"" << part << "\" is not in: " << message;
    }
  }
  return testing::AssertionSuccess();
}

}  // namespace lockstep
