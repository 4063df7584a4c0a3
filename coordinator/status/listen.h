#pragma once

#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "coordinator/address.h"

namespace lockstep::status {

// Reads "HOST:PORT", a bare port on loopback, or "off". The caller puts the setting's name before an InputError's text.
inline std::optional<Address> parse_listen(std::string_view spelled) {
  if (spelled == "off" || spelled == "false") return std::nullopt;
  try {
    return Address::parse(text(spelled.find(':') == std::string_view::npos ? "127.0.0.1:" : "", spelled));
  } catch (const InputError&) {
    throw InputError{text("must be HOST:PORT, a port on this host, or off, not ", in_quotes(spelled))};
  }
}

}  // namespace lockstep::status
