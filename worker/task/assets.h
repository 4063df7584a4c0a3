// What a trained model needs beside its weights, such as class names, id maps or an alphabet.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

namespace lockstep {

// Users keep runs for good, so a name never changes its meaning.
struct Assets {
  std::map<std::string, std::vector<std::string>> texts;  // UTF-8.
  std::map<std::string, at::Tensor> tensors;
  // For --init, and not stored: a tensor of the model, and the list in `texts` that its last rows stand for.
  std::map<std::string, std::string> rows_named_by;
};

// A task that also derives from this has its assets written into the run's folder, before the first step.
class AssetSource {
 public:
  virtual ~AssetSource() = default;

  [[nodiscard]] virtual Assets assets() const = 0;
};

}  // namespace lockstep
