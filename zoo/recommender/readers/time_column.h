#pragma once

#include "zoo/common/cell_values.h"
#include "zoo/common/table_reader.h"

namespace lockstep {

// A column that says when: numbers in any one unit, or dates.
class TimeColumn {
 public:
  // Before the table's first `next`. Throws InputError if nothing says whether 01/02/2024 is in January.
  TimeColumn(const TableReader& table, std::size_t column, const KnownHeading& known, DateOrder order);

  // Larger for later. None for a cell that is unlike the column's others.
  [[nodiscard]] std::optional<double> time_of(std::string_view cell) const;

 private:
  char decimal_mark_ = '.';
  bool dates_ = false;
  DateOrder order_;
};

}  // namespace lockstep
