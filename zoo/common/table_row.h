// Splits one row of a delimited table into cells.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep {

// This separator stands for any run of spaces and tabs.
inline constexpr std::string_view kBlanks = " ";

class TableRow {
 public:
  // Cells lose their quotes and the blanks around them. A quote that does not close just before a separator is an
  // ordinary character. The cells borrow from `text`.
  void split(std::string_view text, std::string_view separator);

  [[nodiscard]] const std::vector<std::string_view>& cells() const { return cells_; }
  [[nodiscard]] std::size_t filled() const;                    // How many cells are not empty.
  [[nodiscard]] bool has_cells_past(std::size_t width) const;  // Empty cells do not count.
  [[nodiscard]] bool has_stray_quote() const { return stray_quote_; }
  [[nodiscard]] bool ends_in_open_quote() const { return open_quote_; }  // The row may go on in the next line.

 private:
  bool take_quoted(std::string_view& rest, std::string_view separator);

  std::vector<std::string_view> cells_;
  std::string unescaped_;
  bool stray_quote_ = false;
  bool open_quote_ = false;
};

std::string_view trimmed(std::string_view cell);  // Strips spaces, tabs and no-break spaces.
bool looks_numeric(std::string_view cell);        // Dates and times count too.

// Lower case, letters and digits only: "User ID", "user_id" and "userId" all give "userid".
std::string plain_name(std::string_view heading);

// A setting such as --user-column gives a column by its position from 1, or else by its heading.
std::optional<std::size_t> position_in(std::string_view setting);
bool same_name(std::string_view heading, std::string_view setting);
bool is_named_by(std::string_view heading, std::string_view setting);  // False if the setting is empty or a position.

}  // namespace lockstep
