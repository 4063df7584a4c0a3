#include "worker/shards/shard_rescue.h"

#include <fstream>
#include <iterator>
#include <thread>

#include "base/secret.h"
#include "worker/files/folder.h"
#include "worker/shards/shard_files.h"
#include "worker/state/checkpoint/checkpoint_format.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// What survivors leave for each other, beside the shards' files.
constexpr const char* kUpdateNote = "update";  // How to make this step.
constexpr const char* kClosedNote = "closed";  // Some survivor has all the weights, and writes no ranges of them.

constexpr Seconds kPoll{0.005};
constexpr Seconds kWaitForNews{0.25};  // mpirun leaves about a second for all of this.
constexpr Seconds kWaitForFiles{2};

bool roll_forward_if_told(ShardedState& state) {
  if (!state.pending()) return false;
  std::ifstream note{shard_folder(state.settings(), *state.pending(), state.count()) / kUpdateNote, std::ios::binary};
  if (note) state.commit(ShardUpdate::decode({std::istreambuf_iterator{note}, {}}));
  return note.is_open();
}

bool has_every_file(const ShardedState& state) {
  for (int shard = 0; shard < state.count(); ++shard) {
    if (!is_present(shard_file_path(shard_folder(state), shard))) return false;
  }
  return true;
}

std::uintmax_t bytes_in(const fs::path& folder) {
  std::uintmax_t bytes = 0;
  std::error_code renamed_meanwhile;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder}) bytes += entry.file_size(renamed_meanwhile);
  return bytes;
}

// Returns the longest time that a shard took.
Seconds write_missing(const ShardedState& state, bool with_weights) {
  make_folder(shard_folder(state));
  // A shard's two owners should seldom be at it at the same time.
  const auto start = static_cast<int>(std::hash<std::string>{}(random_token()) % state.count());
  Seconds longest{0};
  for (int step = 0; step < state.count(); ++step) {
    const int shard = (start + step) % state.count();
    const Stopwatch stopwatch;
    if (state.holds(shard) && !is_present(shard_file_path(shard_folder(state), shard)))
      write_shard(state, shard, with_weights);
    longest = std::max(longest, Seconds{stopwatch.seconds()});
  }
  return longest;
}

}  // namespace

ShardRescueOutcome rescue_shards(ShardedState& state, const ShardRescue& rescue) {
  using enum ShardRescueOutcome;
  const fs::path folder = shard_folder(state);
  const bool is_closed = rescue.has_step && !rescue.step_is_open;
  make_folder(folder);
  write_without_sync(folder / kUpdateNote, state.last_update().encode());
  if (is_closed) write_without_sync(folder / kClosedNote, "");

  bool rolled_forward = false;
  for (const Deadline news = Deadline::after(kWaitForNews); state.pending() && !news.passed();) {
    rolled_forward = roll_forward_if_told(state);
    std::this_thread::sleep_for(kPoll);
  }
  // Another survivor shows nothing while it gathers a shard, which takes it about as long as it took here.
  const Seconds longest_silence =
      kWaitForFiles + (3 * write_missing(state, /*with_weights=*/rolled_forward || !is_closed));

  const Deadline deadline = Deadline::after(rescue.timeout);
  Stopwatch silence;
  for (std::uintmax_t bytes = 0; !rolled_forward && !has_every_file(state);) {
    if (const std::uintmax_t now = bytes_in(folder); std::exchange(bytes, now) != now) silence.lap();
    if (deadline.passed() || silence.seconds() > longest_silence.count()) return kIncomplete;
    rolled_forward = roll_forward_if_told(state);
    if (rolled_forward) write_missing(state, /*with_weights=*/true);
    std::this_thread::sleep_for(kPoll);
  }
  const bool may_finish = rescue.has_step && !rolled_forward && (is_closed || !is_present(folder / kClosedNote));
  return may_finish ? kComplete : kLeftToOthers;
}

}  // namespace lockstep
