#include "worker/state/tensor_files.h"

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

}  // namespace

at::Tensor view_of(const TensorBytes* stored, at::IntArrayRef shape) {
  if (stored == nullptr || !shape.equals(stored->shape)) return {};
  const auto* known = std::ranges::find(kSpellings, stored->dtype, &Spelling::second);
  if (known == kSpellings.end()) return {};
  // from_blob wants a mutable pointer even for a tensor that is only read.
  return at::from_blob(const_cast<std::byte*>(stored->bytes.data()), shape, known->first);
}

at::Tensor view_of(const TensorBytes* stored) {
  return stored != nullptr ? view_of(stored, stored->shape) : at::Tensor{};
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

}  // namespace lockstep
