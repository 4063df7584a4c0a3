// Which columns of a table hold the user and the item.
#pragma once

#include "zoo/common/table_reader.h"
#include "zoo/recommender/readers/ratings.h"

namespace lockstep {

struct ColumnPositions {
  std::size_t user = 0;
  std::size_t item = 0;
  std::optional<std::size_t> time;
};

KnownHeading ratings_headings(const RatingsColumns& wanted);

// If a column is ambiguous, this does not guess: it throws an InputError that names the flag to set.
ColumnPositions find_columns(const TableReader& table, const RatingsColumns& wanted, Log& log);

}  // namespace lockstep
