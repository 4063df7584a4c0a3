#include "worker/report/tensorboard.h"

#include <charconv>
#include <chrono>
#include <fstream>
#include <iomanip>
#include <utility>

#include "base/text.h"
#include "proto/tensorboard.pb.h"
#include "worker/files/atomic_file.h"
#include "worker/report/tfrecord.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// TensorBoard reads files in the order of their names. The usual time and host would misorder two starts in one second,
// or on hosts whose clocks differ, so the names end in a counter instead.
constexpr std::string_view kNamePrefix = "events.out.tfevents.lockstep.";
constexpr int kNameDigits = 8;

// Lockstep's own event files, the newest first. Other files in the folder are left alone.
std::map<std::int64_t, fs::path, std::greater<>> our_files(const fs::path& folder) {
  std::map<std::int64_t, fs::path, std::greater<>> files;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder}) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(kNamePrefix) || name.size() != kNamePrefix.size() + kNameDigits) continue;
    const char* const end = name.data() + name.size();
    std::int64_t number = 0;
    if (std::from_chars(end - kNameDigits, end, number).ptr == end) files.emplace(number, entry.path());
  }
  return files;
}

}  // namespace

TensorBoard::TensorBoard(const fs::path& folder, std::int64_t step, Log& log) {
  make_folder(folder);
  const auto earlier = our_files(folder);
  for (const auto& [number, path] : earlier) {
    if (truncate_after(path, step)) break;
  }
  const std::int64_t number = earlier.empty() ? 1 : earlier.begin()->first + 1;
  file_.emplace(folder / text(kNamePrefix, std::setfill('0'), std::setw(kNameDigits), number), 0, log);

  board::Event event;
  event.set_file_version("brain.Event:2");
  write(0, event);
  event.mutable_session_log()->set_status(board::SessionLog::START);
  write(step + 1, event);
}

// Drops the events after `step`. Returns true if the file has earlier steps too, so older files need not be read. A
// file that is left with no values is kept, since a reader may have it open.
bool TensorBoard::truncate_after(const fs::path& path, std::int64_t step) {
  std::ifstream file{path, std::ios::binary};
  if (!file) throw std::system_error{errno, std::generic_category(), text("cannot read ", in_quotes(path.string()))};
  bool has_earlier_steps = false;
  std::uintmax_t kept = 0;
  board::Event event;
  for (auto record = read_record(file); record && event.ParseFromString(*record); record = read_record(file)) {
    if (event.has_summary()) {
      if (event.step() > step) break;
      if (event.step() < step) {
        has_earlier_steps = true;
      } else {
        for (const board::Value& value : event.summary().value()) is_new(step, value.tag());
      }
    }
    kept += framed_size(*record);
  }
  if (kept < fs::file_size(path)) fs::resize_file(path, kept);
  return has_earlier_steps;
}

bool TensorBoard::is_new(std::int64_t step, const std::string& tag) {
  if (std::exchange(latest_step_, step) != step) latest_tags_.clear();
  return latest_tags_.insert(tag).second;
}

void TensorBoard::append(const StepRecord& step) {
  std::map<std::string, double> scalars{{"train/lr", step.lr},
                                        {"train/epoch", step.epoch},
                                        {"speed/step_ms", step.step_ms},
                                        {"speed/workers", step.workers}};
  if (!step.skipped) scalars.insert({{"train/loss", step.loss}, {"train/grad_norm", step.grad_norm}});
  for (const auto& [name, value] : step.scalars) scalars.emplace("train/" + name, value);
  if (step.step_ms > 0) scalars["speed/samples_per_second"] = static_cast<double>(step.samples) * 1e3 / step.step_ms;
  append_scalars(step.step, scalars);
}

void TensorBoard::append(std::int64_t step, const Evaluation& evaluation) {
  std::map<std::string, double> scalars;
  for (const auto& [name, value] : evaluation.metrics) scalars["eval/" + name] = value;
  append_scalars(step, scalars);
}

void TensorBoard::append(std::int64_t step, const std::string& tag, const Bitmap& bitmap) {
  if (!is_new(step, tag)) return;
  board::Event event;
  board::Value& value = *event.mutable_summary()->add_value();
  value.set_tag(tag);
  board::Image& image = *value.mutable_image();
  image.set_height(bitmap.height);
  image.set_width(bitmap.width);
  image.set_channels(3);
  image.set_png(to_png(bitmap));
  write(step, event);
}

void TensorBoard::append_scalars(std::int64_t step, const std::map<std::string, double>& scalars) {
  board::Event event;
  for (const auto& [tag, scalar] : scalars) {
    if (!is_new(step, tag)) continue;
    board::Value& value = *event.mutable_summary()->add_value();
    value.set_tag(tag);
    value.set_scalar(static_cast<float>(scalar));
  }
  if (event.has_summary()) write(step, event);
}

void TensorBoard::write(std::int64_t step, board::Event& event) {
  event.set_wall_time(std::chrono::duration<double>{std::chrono::system_clock::now().time_since_epoch()}.count());
  event.set_step(step);
  file_->append(framed_record(event.SerializeAsString()));
}

}  // namespace lockstep
