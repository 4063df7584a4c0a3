#pragma once

#include "zoo/common/table_reader.h"
#include "zoo/recommender/readers/ratings.h"

namespace lockstep {

// A recommender learns nothing about an id that it meets once. If such ids hold another separator than the table's,
// they are several cells run together, and this throws InputError, unless the table has a header or quotes, or
// the user has named their column.
void check_that_ids_repeat(const Ratings& ratings, const TableReader& table, const RatingsColumns& wanted, Log& log);

}  // namespace lockstep
