#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace lockstep {

// How a table's rows travel. It changes the bytes sent, never which rows come out.
enum class SparseScheme : std::uint8_t { kAuto, kAllGather, kHashedOwners, kDense };

inline constexpr std::array kConcreteSparseSchemes{SparseScheme::kAllGather, SparseScheme::kHashedOwners,
                                                   SparseScheme::kDense};

constexpr std::string_view name_of(SparseScheme scheme) {
  constexpr std::array kNames{"auto", "all-gather", "hashed-owners", "dense"};
  return kNames.at(static_cast<std::size_t>(scheme));
}

}  // namespace lockstep
