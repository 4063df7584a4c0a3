// One open sound file. Only this and its source know libsndfile.
#pragma once

#include <memory>

#include "zoo/speech/readers/audio.h"

struct sf_private_tag;

namespace lockstep {

// Throws BadAudio.
class SoundFile {
 public:
  explicit SoundFile(std::filesystem::path path);

  [[nodiscard]] const AudioSpan& stated() const { return stated_; }  // By the header, which may be wrong.

  // The frames that the file really holds. Leaves the position anywhere.
  [[nodiscard]] std::int64_t checked_frames();

  [[nodiscard]] bool seek(std::int64_t frame);
  [[nodiscard]] std::int64_t read(std::span<float> interleaved);  // How many frames came.

 private:
  struct Close {
    void operator()(sf_private_tag* file) const noexcept;
  };

  [[nodiscard]] bool lacks_stated_data() const;
  [[nodiscard]] std::int64_t checked_mp3_frames() const;

  std::filesystem::path path_;
  std::unique_ptr<sf_private_tag, Close> file_;
  AudioSpan stated_;
  int format_ = 0;
};

}  // namespace lockstep
