#include "worker/connect/hello.h"

#include <iomanip>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {

std::string Hello::encode() const {
  const int bound_to = history.bound_to ? static_cast<int>(*history.bound_to) : -1;
  std::string encoded =
      text(std::quoted(host), std::quoted(network), std::quoted(nonce), wants_test, ' ', static_cast<int>(asked_for),
           ' ', free_in_dev_shm, ' ', bound_to, std::quoted(history.way), std::quoted(history.proof));
  for (const std::string& way : history.failed) encoded += text(std::quoted(way));
  return encoded;
}

Hello Hello::decode(const std::string& encoded) {
  Hello arrival;
  History& history = arrival.history;
  int asked_for = 0;
  int bound_to = 0;
  std::istringstream in{encoded};
  in >> std::quoted(arrival.host) >> std::quoted(arrival.network) >> std::quoted(arrival.nonce) >> arrival.wants_test >>
      asked_for >> arrival.free_in_dev_shm >> bound_to >> std::quoted(history.way) >> std::quoted(history.proof);
  const auto is_a_mode = [](int mode) { return mode >= 0 && mode <= static_cast<int>(NcclMode::kWithoutSharedMemory); };
  if (!in || !is_a_mode(asked_for) || (bound_to != -1 && !is_a_mode(bound_to))) {
    throw GroupError{"a rank's account of its connections cannot be read. Use one release of Lockstep for all."};
  }
  arrival.asked_for = static_cast<NcclMode>(asked_for);
  if (bound_to != -1) history.bound_to = static_cast<NcclMode>(bound_to);
  for (std::string way; in >> std::quoted(way);) history.failed.insert(way);
  return arrival;
}

}  // namespace lockstep
