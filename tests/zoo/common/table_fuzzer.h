#pragma once

#include <string_view>

namespace lockstep {

// How many of six readers took the bytes. Throws std::logic_error if a result is unsound.
int read_as_every_table(std::string_view bytes);

}  // namespace lockstep
