#pragma once

#include <memory>
#include <optional>

namespace lockstep {

class Device;

// Times the stretches between marks in a card's queue, without ever waiting for the card.
class CardTimer {
 public:
  virtual ~CardTimer() = default;

  virtual bool mark() = 0;  // False if none was made, as while a CUDA graph is being recorded.
  virtual void forget() = 0;

  // The seconds between the two oldest marks, of which the first is then forgotten. None until the card has passed
  // both.
  virtual std::optional<double> take_interval() = 0;
};

std::unique_ptr<CardTimer> make_card_timer(Device& queue);  // Null for a CPU.

}  // namespace lockstep
