#include "worker/job/tensor_files.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

using Spelling = std::pair<at::ScalarType, std::string_view>;
constexpr std::array kSpellings{Spelling{at::kFloat, "F32"}, Spelling{at::kDouble, "F64"},
                                Spelling{at::kHalf, "F16"},  Spelling{at::kBFloat16, "BF16"},
                                Spelling{at::kLong, "I64"},  Spelling{at::kInt, "I32"},
                                Spelling{at::kShort, "I16"}, Spelling{at::kChar, "I8"},
                                Spelling{at::kByte, "U8"},   Spelling{at::kBool, "BOOL"}};

std::string first_few(const std::vector<std::string>& names) {
  constexpr std::size_t kMostNamed = 8;
  const std::size_t named = std::min(names.size(), kMostNamed);
  return joined(std::span{names}.first(named)) +
         (named < names.size() ? text(" and ", names.size() - named, " more") : "");
}

}  // namespace

at::Tensor view_of(const TensorBytes* stored, at::IntArrayRef shape) {
  if (stored == nullptr || !shape.equals(stored->shape)) return {};
  const auto* known = std::ranges::find(kSpellings, stored->dtype, &Spelling::second);
  if (known == kSpellings.end()) return {};
  // from_blob wants a mutable pointer even for a tensor that is only read.
  return at::from_blob(const_cast<std::byte*>(stored->bytes.data()), shape, known->first);
}

TensorsAsBytes::TensorsAsBytes(std::span<const NamedTensor> tensors) {
  for (const auto& [name, tensor] : tensors) {
    const auto* known = std::ranges::find(kSpellings, tensor.scalar_type(), &Spelling::first);
    if (known == kSpellings.end()) {
      throw InputError{text(in_quotes(name), " is of type ", tensor.scalar_type(), ", which cannot be saved")};
    }
    const at::Tensor& plain = held_.emplace_back(tensor.detach().cpu().contiguous());
    bytes_.push_back({name,
                      std::string{known->second},
                      plain.sizes().vec(),
                      {static_cast<const std::byte*>(plain.const_data_ptr()), plain.nbytes()}});
  }
}

void restore(const Registry& registry, const SafetensorsFile& file, const std::string& file_name) {
  std::string outline;
  if (const TensorBytes* const stored = file.find(Registry::kOutlineName)) {
    outline.assign(reinterpret_cast<const char*>(stored->bytes.data()), stored->bytes.size());
  }
  registry.overwrite(outline, [&](const NamedTensor& entry) {
    const auto& [name, tensor] = entry;
    const at::Tensor stored = view_of(file.find(name), tensor.sizes());
    if (!stored.defined()) {
      throw InputError{
          text(in_quotes(file_name), " has no ", in_quotes(name), " of shape ", tensor.sizes(),
               ", so it is of another model. Choose another --out; --init takes over the weights that fit.")};
    }
    tensor.copy_(stored);
  });
}

void load_weights(std::span<const NamedTensor> state_dict, const std::string& path, Log& log) {
  const SafetensorsFile file{path};
  std::vector<std::string> fresh;
  for (const auto& [name, tensor] : state_dict) {
    const TensorBytes* found = file.find(name);
    if (found == nullptr) found = file.find(text(Registry::kModelPrefix, name));
    if (const at::Tensor stored = view_of(found, tensor.sizes()); stored.defined()) {
      tensor.variable_data().copy_(stored);
    } else if (found == nullptr) {
      fresh.push_back(text(in_quotes(name), " (not in the file)"));
    } else {
      fresh.push_back(text(in_quotes(name), " (", found->dtype, " ", at::IntArrayRef{found->shape}, " in the file, ",
                           tensor.sizes(), " here)"));
    }
  }
  if (fresh.size() == state_dict.size()) {
    throw InputError{text("--init ", in_quotes(path), " has none of this model's tensors: ", first_few(fresh),
                          ". Give weights of the same --model.")};
  }
  log.info(text("Took ", state_dict.size() - fresh.size(), " of ", counted(std::ssize(state_dict), "tensor"), " from ",
                in_quotes(path), "."));
  if (!fresh.empty()) log.warn("these start afresh: " + first_few(fresh));
}

}  // namespace lockstep
