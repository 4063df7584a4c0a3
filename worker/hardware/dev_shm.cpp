#include "worker/hardware/dev_shm.h"

#include "base/text.h"

namespace lockstep {

std::uint64_t free_in_dev_shm(const std::filesystem::path& root) {
  std::error_code missing;
  const std::filesystem::space_info space = std::filesystem::space(root / "dev/shm", missing);
  return missing ? 0 : space.available;
}

std::optional<std::string> dev_shm_shortage(std::uint64_t free, std::uint64_t needed, std::string_view user) {
  // A /dev/shm of exactly the advised size always holds a few small files, so allow some slack.
  if (free >= needed - needed / 32) return std::nullopt;
  return text("/dev/shm has ", byte_size(free), " free, and ", user, " needs up to ", byte_size(needed), ".");
}

}  // namespace lockstep
