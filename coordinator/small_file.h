#pragma once

#include <cerrno>
#include <fstream>
#include <string>
#include <system_error>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {

// Reads a token, key or certificate, which may come from a pipe. `what` names the file in an InputError.
inline std::string read_small_file(const std::string& path, const std::string& what, std::size_t most_bytes) {
  std::string contents(most_bytes + 1, '\0');
  std::ifstream file{path, std::ios::binary};
  file.read(contents.data(), std::ssize(contents));
  if (file.fail() && !file.eof()) {
    throw InputError{text("cannot read ", what, ": ", std::generic_category().message(errno), ".")};
  }
  contents.resize(file.gcount());
  if (contents.size() > most_bytes) {
    throw InputError{text(what, " is longer than ", byte_size(most_bytes), ". Check that it names the right file.")};
  }
  if (contents.starts_with("\xef\xbb\xbf")) contents.erase(0, 3);
  return contents;
}

}  // namespace lockstep
