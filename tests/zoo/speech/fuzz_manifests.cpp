// A libFuzzer target for the readers of manifests and for what is done to their transcripts. From the root:
//   clang++ -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -I. tests/zoo/speech/fuzz_manifests.cpp
//     base/{host,text}.cpp worker/files/*.cpp zoo/common/table_*.cpp
//     zoo/speech/readers/{alphabet,audio,manifest*,mp3_length,sound_file}.cpp -licuuc -lmpg123 -lsndfile -lsoxr -lz
#include "base/error.h"
#include "tests/support/scratch.h"
#include "zoo/speech/readers/alphabet.h"
#include "zoo/speech/readers/manifest.h"

namespace lockstep {
namespace {

void require(bool holds) {
  if (!holds) std::abort();
}

// The first byte picks the file's name and the settings.
void read_as(int kind, std::string_view bytes) {
  static ScratchFolder folder;
  SilentLog log;
  const std::string path = folder.write(kind == 0 ? "a.trans.txt" : "list", bytes);
  std::int64_t line = 0;
  for (const ManifestRow& row : read_manifest(path, {kind == 1 ? "2" : "", kind == 2 ? "said" : ""}, log)) {
    require(row.line > line);
    line = row.line;
    require(!row.fault.empty() || (!row.file.empty() && row.start.value_or(0) >= 0));
    const std::string transcript = normalised(row.transcript, {.keep_punctuation = kind == 3});
    const Alphabet alphabet{transcript};
    require(alphabet.decode(alphabet.encode(transcript)) == transcript);
  }
}

}  // namespace
}  // namespace lockstep

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  try {
    if (size > 0) lockstep::read_as(data[0] & 7, {data + 1, size - 1});
  } catch (const lockstep::InputError&) {
    return 0;  // A refusal is a right outcome.
  }
  return 0;
}
