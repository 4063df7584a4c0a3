#pragma once

#include <memory>
#include <optional>

namespace lockstep {

class Device;

// Times the intervals between marks in a GPU's stream, without ever waiting for the GPU.
class CardTimer {
 public:
  virtual ~CardTimer() = default;

  virtual bool mark() = 0;  // False if none was made, as while a CUDA graph is being recorded.
  virtual void forget() = 0;

  // Returns the seconds between the two oldest marks, and drops the first. Empty until the GPU has passed both.
  virtual std::optional<double> take_interval() = 0;
};

std::unique_ptr<CardTimer> make_card_timer(Device& queue);  // Null for a CPU.

}  // namespace lockstep
