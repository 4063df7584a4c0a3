// What a trained model needs beside its weights, such as class names, id maps or an alphabet.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

namespace lockstep {

// These are stored with the run, so a name must keep its meaning in later versions.
struct Assets {
  std::map<std::string, std::vector<std::string>> texts;  // UTF-8.
  std::map<std::string, at::Tensor> tensors;
  // Used by --init, and not stored. Maps a tensor of the model to the list in `texts` that names its last rows.
  std::map<std::string, std::string> rows_named_by;
};

// A task that also derives from this has its assets written into the run's folder, before the first step.
class AssetSource {
 public:
  virtual ~AssetSource() = default;

  [[nodiscard]] virtual Assets assets() const = 0;
};

}  // namespace lockstep
