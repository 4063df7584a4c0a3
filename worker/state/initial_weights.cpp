#include "worker/state/initial_weights.h"

#include <ATen/ops/tensor.h>

#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/state/asset_files.h"
#include "worker/state/checkpoint/checkpoint_format.h"
#include "worker/state/tensor_files.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

std::string first_few(const Names& names) {
  constexpr std::size_t kMostNamed = 8;
  const std::size_t named = std::min(names.size(), kMostNamed);
  return joined(std::span{names}.first(named)) +
         (named < names.size() ? text(" and ", names.size() - named, " more") : "");
}

// Only a run's own model and checkpoints use its assets. Another file may have been copied into the folder.
Assets assets_of_its_run(const fs::path& weights) {
  const fs::path folder = fs::absolute(weights).lexically_normal().parent_path();
  if (folder.filename() == "checkpoints") return read_assets(folder.parent_path());
  return weights.filename() == "model.safetensors" ? read_assets(folder) : Assets{};
}

// Returns how many of `ours` it found, or none if the shapes disagree. Rows before the named ones, such as CTC's blank,
// keep their place.
std::optional<std::int64_t> copy_rows_by_name(const TensorBytes& stored, const Names& theirs, const at::Tensor& tensor,
                                              const Names& ours) {
  const std::int64_t unnamed = tensor.size(0) - std::ssize(ours);
  std::vector<std::int64_t> shape = tensor.sizes().vec();
  shape.front() = unnamed + std::ssize(theirs);
  const at::Tensor source = view_of(&stored, shape);
  if (!source.defined()) return std::nullopt;

  std::unordered_map<std::string_view, std::int64_t> row_of;
  for (std::int64_t row = unnamed; const std::string& name : theirs) row_of.emplace(name, row++);
  std::vector<std::int64_t> from;
  std::vector<std::int64_t> to;
  for (std::int64_t row = 0; row < tensor.size(0); ++row) {
    const auto found = row < unnamed ? row_of.end() : row_of.find(ours[row - unnamed]);
    if (row >= unnamed && found == row_of.end()) continue;
    from.push_back(row < unnamed ? row : found->second);
    to.push_back(row);
  }
  const at::Tensor rows = source.index_select(0, at::tensor(at::IntArrayRef{from})).to(tensor.device(), tensor.dtype());
  tensor.variable_data().index_copy_(0, at::tensor(at::IntArrayRef{to}).to(tensor.device()), rows);
  return std::ssize(to) - unnamed;
}

class InitialWeights {
 public:
  InitialWeights(const AssetSource* assets, const fs::path& path, Log& log) : file_(open_weights(path)), log_(log) {
    if (assets != nullptr) ours_ = assets->assets();
    if (!ours_.rows_named_by.empty()) theirs_ = assets_of_its_run(path);
  }

  // Returns why the tensor starts afresh, if it does.
  std::optional<std::string> fill(const std::string& name, const at::Tensor& tensor) {
    const TensorBytes* found = file_.find(name);
    if (found == nullptr) found = file_.find(text(Registry::kModelPrefix, name));
    if (found == nullptr) return "not in the file";

    const auto list = ours_.rows_named_by.find(name);
    const bool has_named_rows = list != ours_.rows_named_by.end();
    if (has_named_rows && theirs_.texts.contains(list->second)) {
      const Names& ours = ours_.texts.at(list->second);
      if (const auto known = copy_rows_by_name(*found, theirs_.texts.at(list->second), tensor, ours)) {
        if (*known == 0) return text("the file has none of its ", list->second);
        if (*known < std::ssize(ours)) {
          log_.info(text(in_quotes(name), ": ", *known, " of ", ours.size(),
                         " rows were found by name, and the rest are new."));
        }
        return std::nullopt;
      }
    } else if (const at::Tensor stored = view_of(found, tensor.sizes()); stored.defined()) {
      if (has_named_rows) log_.info(text(in_quotes(name), " is taken row for row, as no assets.json names its rows."));
      tensor.variable_data().copy_(stored);
      return std::nullopt;
    }
    return text(found->dtype, " ", at::IntArrayRef{found->shape}, " in the file, ", tensor.sizes(), " here");
  }

 private:
  SafetensorsFile file_;
  Log& log_;
  Assets ours_;
  Assets theirs_;
};

}  // namespace

void load_initial_weights(const AssetSource* assets, std::span<const NamedTensor> state_dict, const fs::path& path,
                          Log& log) {
  InitialWeights weights{assets, path, log};
  Names fresh;
  for (const auto& [name, tensor] : state_dict) {
    if (const auto why = weights.fill(name, tensor)) fresh.push_back(text(in_quotes(name), " (", *why, ")"));
  }
  if (fresh.size() == state_dict.size()) {
    throw InputError{text("--init ", named(path), " has none of this model's tensors: ", first_few(fresh),
                          ". Give weights of the same --model.")};
  }
  log.info(text("Took ", state_dict.size() - fresh.size(), " of ", counted(std::ssize(state_dict), "tensor"), " from ",
                named(path), "."));
  if (!fresh.empty()) log.warn("these start afresh: " + first_few(fresh));
}

}  // namespace lockstep
