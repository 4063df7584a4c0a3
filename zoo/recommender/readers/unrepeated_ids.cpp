#include "zoo/recommender/readers/unrepeated_ids.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"

namespace lockstep {
namespace {

constexpr std::size_t kLeastRows = 20;
constexpr double kRowsOfAnIdThatRepeats = 2;
constexpr double kShareOfRowsThatMatters = 0.05;
constexpr double kShareOfNewIdsToWarn = 0.9;

// Blanks, and a comma before one, are also what names and titles have.
bool looks_like_cells(std::string_view id, std::string_view own_separator) {
  const auto is_split_by = [&](std::string_view separator) {
    return separator != own_separator && id.find(separator) != std::string_view::npos;
  };
  if (looks_numeric(id)) return is_split_by(",") || is_split_by(kBlanks);
  return id.find(", ") == std::string_view::npos && std::ranges::any_of(kSeparators, is_split_by);
}

}  // namespace

void check_that_ids_repeat(const Ratings& ratings, const TableReader& table, const RatingsColumns& wanted, Log& log) {
  const auto all_rows = static_cast<double>(ratings.train.size());
  const auto check = [&](std::string_view noun, const std::vector<std::string>& ids, std::int32_t Interaction::* id_of,
                         const std::string& named_column) {
    std::vector<bool> suspect;
    suspect.reserve(ids.size());
    for (const std::string& id : ids) suspect.push_back(looks_like_cells(id, table.layout().separator));
    const auto suspects = static_cast<double>(std::count(suspect.begin(), suspect.end(), true));
    const auto rows = static_cast<double>(
        std::ranges::count_if(ratings.train, [&](const Interaction& each) { return suspect[each.*id_of]; }));
    const bool is_meant = !named_column.empty() || table.uses_quotes() || !table.layout().headings.empty();
    if (!is_meant && rows > kShareOfRowsThatMatters * all_rows && rows < kRowsOfAnIdThatRepeats * suspects) {
      throw InputError{text(named(table.path()), " is cut at ", in_quotes(table.layout().separator), ", which gives ",
                            noun, "s such as ",
                            in_quotes(ids[std::find(suspect.begin(), suspect.end(), true) - suspect.begin()]),
                            " that hardly repeat. Its rows seem to have two kinds of separator; save it with one. If "
                            "those are the ids, name their column with --",
                            noun, "-column")};
    }
    if (static_cast<double>(ids.size()) > kShareOfNewIdsToWarn * all_rows) {
      log.warn(text(named(table.path()), " has ", counted(std::ssize(ids), noun), " in ",
                    counted(std::ssize(ratings.train), "row"), ", so little can be learned about each. Is ",
                    in_quotes(ids.front()), " a", noun == "item" ? "n " : " ", noun, "? If not, give --", noun,
                    "-column"));
    }
  };
  if (ratings.train.size() < kLeastRows) return;
  check("user", ratings.user_ids, &Interaction::user, wanted.user);
  check("item", ratings.item_ids, &Interaction::item, wanted.item);
}

}  // namespace lockstep
