#pragma once

#include <filesystem>

#include "base/file_descriptor.h"
#include "base/log.h"

namespace lockstep {

// Keeps other jobs out of a folder while the result is open. The kernel lets go when the process ends, however it
// ends, so a lock is never stale. Throws InputError that names the holder, or std::system_error.
[[nodiscard]] FileDescriptor lock_folder(const std::filesystem::path& folder, Log& log);

}  // namespace lockstep
