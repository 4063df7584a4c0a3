// Measures an MP3's length. Many files, such as Common Voice's, state none, and libsndfile then guesses from the size.
#pragma once

#include <cstdint>
#include <filesystem>

namespace lockstep {

bool mp3_states_its_length(const std::filesystem::path& path);

// Counts one channel's samples from the frames' headers, without decoding. Returns zero if the stream is unreadable.
std::int64_t count_mp3_samples(const std::filesystem::path& path);

}  // namespace lockstep
