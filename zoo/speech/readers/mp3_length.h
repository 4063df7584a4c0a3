// How long an MP3 is. Many state no length, Common Voice's among them, and libsndfile then guesses it from the size.
#pragma once

#include <cstdint>
#include <filesystem>

namespace lockstep {

bool mp3_states_its_length(const std::filesystem::path& path);

// Samples of one channel, by the headers of the frames and with nothing decoded. Zero if the stream cannot be read.
std::int64_t count_mp3_samples(const std::filesystem::path& path);

}  // namespace lockstep
