// Checks that any bytes, read as lines, ratings or features, give a valid result or an InputError. tables_test.cpp
// calls this with seeded mutations, and docs/reference/tables.md says how to run it under libFuzzer.
#include "tests/zoo/common/table_fuzzer.h"

#include <sys/mman.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/file_descriptor.h"
#include "base/text.h"
#include "worker/files/atomic_file.h"
#include "worker/files/line_reader.h"
#include "zoo/recommender/readers/ratings.h"

namespace lockstep {
namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::logic_error{what};
}

void check_lines(const std::string& path) {
  LineReader lines{{path}};
  for (std::int64_t number = 1; const std::optional<std::string_view> line = lines.next(); ++number) {
    require(line->find_first_of("\r\n") == std::string_view::npos, "a line holds a line break");
    require(lines.line_number() == number, "a line is miscounted");
  }
}

void check_ratings(const std::string& path, const RatingsColumns& columns) {
  SilentLog log;
  const Ratings ratings = read_ratings(path, "", columns, log, /*max_bad_share=*/1);
  require(!ratings.train.empty(), "there is no row");
  require(ratings.times.size() == (columns.time ? ratings.train.size() : 0), "times and rows differ in number");
  for (const double time : ratings.times) require(std::isfinite(time), "a time is not finite");
  for (const auto [user, item] : ratings.train) {
    require(!ratings.user_ids.at(user).empty() && !ratings.item_ids.at(item).empty(), "an id is empty");
  }
}

void check_features(const std::string& path, const std::string& columns) {
  SilentLog log;
  const std::vector<std::string> ids{"1", "2", "3", "7", "a"};
  const Features features = read_features({.path = path, .columns = columns, .max_bad_share = 1}, ids, log);
  require(features.starts.size() == (features.names.empty() ? 0 : ids.size() + 1), "not every id has a start");
  require(features.labels.empty() || features.labels.size() == ids.size(), "not every id has a label");
  for (const std::int32_t entry : features.entries) {
    require(entry >= 0 && entry < std::ssize(features.names), "a feature has no name");
  }
  for (const float weight : features.weights) require(weight >= 0 && weight <= 1, "a weight is no share");
}

template <class Check>
int accepts(const Check& check) {
  try {
    check();
    return 1;
  } catch (const InputError&) {
    return 0;
  }
}

}  // namespace

int read_as_every_table(std::string_view bytes) {
  const FileDescriptor file{::memfd_create("table", MFD_CLOEXEC)};
  require(write_fully(file.get(), std::as_bytes(std::span{bytes})) == bytes.size(), "cannot write the file");
  const std::string path = text("/proc/self/fd/", file.get());
  return accepts([&] { check_lines(path); }) + accepts([&] { check_ratings(path, {}); }) +
         accepts([&] { check_ratings(path, {"1", "2", "3"}); }) + accepts([&] { check_ratings(path, {.time = ""}); }) +
         accepts([&] { check_features(path, ""); }) + accepts([&] { check_features(path, "2:list,3:number"); });
}

}  // namespace lockstep

extern "C" int LLVMFuzzerTestOneInput(const char* bytes, std::size_t size) {
  lockstep::read_as_every_table({bytes, size});
  return 0;
}
