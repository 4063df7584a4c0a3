// Lockstep's own shared memory is not in /dev/shm, but NCCL's and Open MPI's is.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace lockstep {

inline constexpr std::uint64_t kDevShmForNccl = std::uint64_t{1} << 30;  // What NCCL's guide suggests.
inline constexpr std::uint64_t kDevShmForAnMpiRank = (4 << 20) + (256 << 10);

inline constexpr std::string_view kDevShmFix =
    "In Docker pass --shm-size=1g; in Kubernetes mount an emptyDir with `medium: Memory` at /dev/shm.";

std::uint64_t free_in_dev_shm(const std::filesystem::path& root = "/");  // Zero if there is no such folder.

// "/dev/shm has 1 MiB free, and NCCL needs up to 1 GiB." None if that is enough.
std::optional<std::string> dev_shm_shortage(std::uint64_t free, std::uint64_t needed, std::string_view user);

}  // namespace lockstep
