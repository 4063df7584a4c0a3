// Turns the cells of one column into features.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "zoo/recommender/readers/features.h"

namespace lockstep {

enum class ColumnKind : std::uint8_t { kCategory, kList, kWords, kNumber, kDecimalComma, kId };
inline constexpr std::array<std::string_view, 6> kColumnKindNames{"category", "list",          "words",
                                                                  "number",   "decimal-comma", "id"};

// The cells that are not missing. An id may have several, from several rows.
struct FeatureColumn {
  std::string name;
  std::vector<std::int32_t> ids;
  std::vector<std::string> cells;
};

struct FeatureEntry {
  std::int32_t id = 0;
  std::int32_t feature = 0;
  float weight = 0;
};

struct EncodedColumn {
  std::vector<std::string> names;
  std::vector<FeatureEntry> entries;
  std::vector<std::string> not_numbers;  // Cells of a column of numbers that count as missing.
};

ColumnKind likely_kind(const FeatureColumn& column);

// The result does not depend on the order of the rows.
EncodedColumn encode(const FeatureColumn& column, ColumnKind kind);

}  // namespace lockstep
