// One open sound file. This is the only wrapper of libsndfile.
#pragma once

#include <memory>

#include "zoo/speech/readers/audio.h"

struct sf_private_tag;

namespace lockstep {

// Throws BadAudio.
class SoundFile {
 public:
  explicit SoundFile(std::filesystem::path path);

  [[nodiscard]] const AudioSpan& stated() const { return stated_; }  // From the header, which may be wrong.

  // Returns how many frames the file really holds. Leaves the read position undefined.
  [[nodiscard]] std::int64_t checked_frames();

  [[nodiscard]] bool seek(std::int64_t frame);
  [[nodiscard]] std::int64_t read(std::span<float> interleaved);  // Returns how many frames were read.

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
