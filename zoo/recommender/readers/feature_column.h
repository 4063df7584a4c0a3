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

// The cells of one column that are not missing, each with its id. An id has several if it has several rows.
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
  std::vector<std::string> not_numbers;  // Cells of a numeric column that did not parse, and count as missing.
};

ColumnKind likely_kind(const FeatureColumn& column);

// The result does not depend on the order of the rows.
EncodedColumn encode(const FeatureColumn& column, ColumnKind kind);

}  // namespace lockstep
