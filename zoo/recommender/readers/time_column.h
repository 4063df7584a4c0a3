#pragma once

#include "zoo/common/cell_values.h"
#include "zoo/common/table_reader.h"

namespace lockstep {

// Parses a column of times, which are either numbers in any one unit or dates.
class TimeColumn {
 public:
  // Construct it before the table's first next(). Throws InputError if nothing says whether 01/02/2024 is in January.
  TimeColumn(const TableReader& table, std::size_t column, const KnownHeading& known, DateOrder order);

  // A later time gives a larger number. Returns none for a cell that is not in the column's format.
  [[nodiscard]] std::optional<double> time_of(std::string_view cell) const;

 private:
  char decimal_mark_ = '.';
  bool dates_ = false;
  DateOrder order_;
};

}  // namespace lockstep
