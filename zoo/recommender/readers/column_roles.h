// The headings that identify a column as holding the user, the item or the time.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

namespace lockstep {

struct ColumnRole {
  using Words = std::vector<std::string_view>;

  // Lower is a better match: "movieId" beats "movie title". Returns none if the heading does not match at all.
  [[nodiscard]] std::optional<std::size_t> match_rank(std::string_view heading) const;

  std::string_view noun;
  std::string_view flag;
  std::vector<Words> synonyms;  // Groups of words, the best match first.
  Words last_words;             // A heading that only ends in one of these is the worst match.
};

ColumnRole user_role();
ColumnRole item_role();
ColumnRole time_role();

}  // namespace lockstep
