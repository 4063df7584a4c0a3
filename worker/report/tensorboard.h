#pragma once

#include <optional>
#include <set>

#include "worker/report/append_only_file.h"
#include "worker/report/bitmap.h"
#include "worker/report/records.h"

namespace lockstep {

namespace board {
class Event;
}

// TensorBoard's event files. Each start writes a file of its own, since a running TensorBoard keeps its read
// position in the old one. Only the first value of a tag at each step is written.
class TensorBoard {
 public:
  // Drops what follows `step` from the earlier files. Throws std::system_error.
  TensorBoard(const std::filesystem::path& folder, std::int64_t step, Log& log);

  void append(const StepRecord& step);
  void append(std::int64_t step, const Evaluation& evaluation);
  void append(std::int64_t step, const std::string& tag, const Bitmap& bitmap);  // Throws as to_png() does.
  void sync() { file_->sync(); }

 private:
  bool truncate_after(const std::filesystem::path& path, std::int64_t step);
  bool is_new(std::int64_t step, const std::string& tag);
  void append_scalars(std::int64_t step, const std::map<std::string, double>& scalars);
  void write(std::int64_t step, board::Event& event);

  std::optional<AppendOnlyFile> file_;
  std::int64_t latest_step_ = -1;
  std::set<std::string> latest_tags_;
};

}  // namespace lockstep
