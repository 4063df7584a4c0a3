// The headings by which a column is known to hold the user, the item or the time.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace lockstep {

struct ColumnRole {
  using Words = std::vector<std::string_view>;

  // 0 for the surest kind of heading, more for less sure ones: "movieId" beats "movie title" and "category item".
  [[nodiscard]] std::optional<std::size_t> doubt(std::string_view heading) const;

  std::string_view noun;
  std::string_view flag;
  std::vector<Words> synonyms;  // The likeliest kind first.
  Words last_words;             // Less likely still: any heading that ends in one of these.
};

ColumnRole user_role();
ColumnRole item_role();
ColumnRole time_role();

// A setting names a column by its heading, or by its position from 1.
bool same_name(std::string_view heading, std::string_view setting);
std::optional<std::size_t> position_in(std::string_view setting);

}  // namespace lockstep
