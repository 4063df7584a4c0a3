#include "zoo/predict/vectors.h"

#include "base/text.h"
#include "worker/files/atomic_file.h"
#include "worker/files/folder.h"
#include "worker/state/checkpoint/asset_texts.h"
#include "worker/state/tensor_files.h"

namespace lockstep {

void write_vectors(const Predictor& predictor, const std::string& model, const std::filesystem::path& folder,
                   Log& log) {
  std::vector<NamedTensor> tensors;
  std::map<std::string, std::vector<std::string>> ids;
  std::vector<std::string> sizes;
  for (auto& [name, vectors] : predictor.vectors()) {
    sizes.push_back(text(vectors.ids.size(), " ", name));
    tensors.push_back({name, vectors.rows});
    ids[name] = std::move(vectors.ids);
  }
  if (tensors.empty()) throw InputError{text("--vectors does not apply to ", model)};
  make_folder(folder);
  write_safetensors(folder / "vectors.safetensors", TensorsAsBytes{tensors}.bytes(), {{"format", "pt"}});
  write_asset_texts(folder / "vectors.json", ids);
  log.info(text("Wrote the vectors of ", joined(sizes, " and "), " to ", named(folder), "."));
}

}  // namespace lockstep
