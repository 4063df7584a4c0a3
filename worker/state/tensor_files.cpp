#include "worker/state/tensor_files.h"

#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <array>
#include <set>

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
  const auto mismatch = [&](const std::string& how) {
    return InputError{
        text(in_quotes(file_name), how,
             ", so it is of another model. Choose another --out; --init takes over the weights that fit.")};
  };
  std::set<std::string> ours;
  for (NamedTensor& entry : registry.entries()) ours.insert(std::move(entry.name));
  for (const TensorBytes& stored : file.tensors()) {
    if (stored.name.starts_with(Registry::kModelPrefix) && !ours.contains(stored.name)) {
      throw mismatch(text(" also has ", in_quotes(stored.name)));
    }
  }
  std::vector<NamedTensor> targets = registry.fixed_entries();
  for (const Registry::Varying& each : registry.varying_entries()) {
    std::string outline;
    if (const TensorBytes* const stored = file.find(each.outline_name)) {
      outline.assign(reinterpret_cast<const char*>(stored->bytes.data()), stored->bytes.size());
    }
    std::ranges::move(each.state->make_room(outline), std::back_inserter(targets));
  }
  for (const auto& [name, tensor] : targets) {
    const at::Tensor stored = view_of(file.find(name), tensor.sizes());
    if (!stored.defined() && name == Registry::kEndedEarlyName) continue;
    if (!stored.defined()) throw mismatch(text(" has no ", in_quotes(name), " of shape ", tensor.sizes()));
    tensor.copy_(stored);
  }
  for (const Registry::Varying& each : registry.varying_entries()) each.state->adopt();
}

}  // namespace lockstep
