#include "worker/state/asset_files.h"

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/state/checkpoint/asset_texts.h"
#include "worker/state/tensor_files.h"

namespace lockstep {
namespace {

constexpr std::string_view kTextsFile = "assets.json";
constexpr std::string_view kTensorsFile = "assets.safetensors";

}  // namespace

void write_assets(const AssetSource* source, const std::filesystem::path& folder) {
  if (source == nullptr) return;
  const Assets assets = source->assets();
  std::vector<NamedTensor> tensors;
  tensors.reserve(assets.tensors.size());
  for (const auto& [name, tensor] : assets.tensors) tensors.push_back({name, tensor});
  try {
    if (!tensors.empty()) write_safetensors(folder / kTensorsFile, TensorsAsBytes{tensors}.bytes(), {{"format", "pt"}});
    write_asset_texts(folder / kTextsFile, assets.texts);  // Last: has_assets() takes it to mean both files.
  } catch (const std::system_error& problem) {
    throw InputError{text(problem.what(), ". Make room there, or choose another --out")};
  }
}

bool has_assets(const std::filesystem::path& folder) { return is_present(folder / kTextsFile); }

Assets read_assets(const std::filesystem::path& folder) {
  Assets assets;
  if (has_assets(folder)) assets.texts = read_asset_texts(folder / kTextsFile);
  if (!is_present(folder / kTensorsFile)) return assets;
  const SafetensorsFile file{folder / kTensorsFile};
  for (const TensorBytes& stored : file.tensors()) {
    if (const at::Tensor view = view_of(&stored, stored.shape); view.defined()) {
      assets.tensors[stored.name] = view.clone();
    }
  }
  return assets;
}

}  // namespace lockstep
