#include "zoo/common/bad_rows.h"

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/files/line_reader.h"
#include "worker/task/bad_sample.h"

namespace lockstep {

void BadRows::add(std::int64_t line, std::string_view fault) {
  constexpr std::int64_t kMaxNamed = 10;
  if (++count_ <= kMaxNamed) first_faults_.push_back(text(place_in(file_, line), ": ", fault));
}

void BadRows::report(std::int64_t good_rows, Log& log) const {
  if (count_ == 0) return;
  const std::int64_t rows = good_rows + count_;
  if (good_rows == 0 || too_many_are_bad(count_, rows, max_share_)) {
    throw InputError{text(count_, " of ", counted(rows, "row"), " cannot be used, which is over the limit of ",
                          100 * max_share_, "%; mend or remove them, or raise --max-bad-share. The first is at ",
                          first_faults_.front())};
  }
  for (const std::string& fault : first_faults_) log.warn(fault + "; the row is skipped");
  if (count_ > 1) log.warn(text(named(file_), ": skipped ", count_, " of ", counted(rows, "row")));
}

}  // namespace lockstep
