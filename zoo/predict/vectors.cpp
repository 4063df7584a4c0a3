#include "zoo/predict/vectors.h"

#include "base/text.h"
#include "worker/files/atomic_file.h"
#include "worker/files/folder.h"
#include "worker/state/checkpoint/asset_texts.h"
#include "worker/state/tensor_files.h"

namespace lockstep {

void write_vectors(const Predictor& predictor, const std::string& model, const std::filesystem::path& folder,
                   Log& log) {
  static constexpr std::int64_t kRowsAtOnce = 4096;
  std::vector<TensorBytes> tensors;
  std::map<std::string, std::vector<std::string>> ids;
  std::vector<std::string> sizes;
  for (auto& [name, vectors] : predictor.vectors()) {
    sizes.push_back(text(vectors.ids.size(), " ", name));
    const auto stream = [all = std::ssize(vectors.ids), rows = vectors.rows](const ByteSink& sink) {
      for (std::int64_t first = 0; first < all; first += kRowsAtOnce) {
        const NamedTensor block{"", rows(first, std::min(kRowsAtOnce, all - first))};
        sink(TensorsAsBytes{{&block, 1}}.bytes().front().bytes);
      }
    };
    tensors.push_back(
        {.name = name, .dtype = "F32", .shape = {std::ssize(vectors.ids), vectors.width}, .stream = stream});
    ids[name] = std::move(vectors.ids);
  }
  if (tensors.empty()) throw InputError{text("--vectors does not apply to ", model)};
  make_folder(folder);
  write_safetensors(folder / "vectors.safetensors", tensors, {{"format", "pt"}});
  write_asset_texts(folder / "vectors.json", ids);
  log.info(text("Wrote the vectors of ", joined(sizes, " and "), " to ", named(folder), "."));
}

}  // namespace lockstep
