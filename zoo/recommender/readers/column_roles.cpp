#include "zoo/recommender/readers/column_roles.h"

#include <algorithm>

#include "zoo/common/table_row.h"

namespace lockstep {

std::optional<std::size_t> ColumnRole::match_rank(std::string_view heading) const {
  // RecBole writes "user_id:token" and "timestamp:float".
  const std::string name = plain_name(heading.substr(0, std::min(heading.find(":token"), heading.find(":float"))));
  std::size_t level = 0;
  for (const Words& kind : synonyms) {
    for (const Words& endings : {Words{"id", "ids", "idx", "index", "key", "no", "nr", "number", "code"},
                                 Words{"", "s"}, Words{"name", "title"}}) {
      for (const std::string_view word : kind) {
        if (name.starts_with(word) && std::ranges::count(endings, name.substr(word.size())) > 0) return level;
        if (level == 0 && name.starts_with("id") && name.substr(2) == word) return level;
      }
      ++level;
    }
  }
  if (std::ranges::any_of(last_words, [&](std::string_view word) { return name.ends_with(word); })) return level;
  return std::nullopt;
}

ColumnRole user_role() {
  return {"user",
          "--user-column",
          {{"user", "customer", "cust", "reviewer", "visitor", "member", "client", "person", "buyer", "listener",
            "player", "uid"},
           {"account", "profile", "session", "playlist"}}};
}

ColumnRole item_role() {
  return {"item",
          "--item-column",
          {{"item",     "movie",  "film", "product", "book",    "song", "track", "game", "article", "anime", "video",
            "business", "recipe", "joke", "news",    "content", "asin", "isbn",  "sku",  "stock",   "iid"},
           {"artist", "album", "app", "title"}}};
}

ColumnRole time_role() {
  return {"time",
          "--time-column",
          {{"timestamp", "datetime", "ts", "unixtime", "unixreviewtime", "eventtime"},
           {"date", "createdat", "ratedat"},
           {"time", "when"}},
          {"timestamp", "datetime", "date"}};
}

}  // namespace lockstep
