// Validates a call's arguments before it is queued, so that a bad call leaves the group usable.
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

#include "base/random.h"
#include "collectives/call_signature.h"
#include "python/src/backend/operations.h"

namespace lockstep::backend {

class Checks {
 public:
  Checks(const char* title, int size) : title_(title), size_(size) {}

  [[nodiscard]] const char* title() const { return title_; }

  template <class Item>
  [[nodiscard]] const Item& single(const std::vector<Item>& list) const {
    TORCH_CHECK_VALUE(list.size() == 1, title_, " takes one tensor, not ", list.size(),
                      ". Run a process for each GPU.");
    return list.front();
  }

  [[nodiscard]] int rank(std::int64_t rank) const {
    TORCH_CHECK_VALUE(rank >= 0 && rank < size_, title_, ": a group of ", size_, " has no rank ", rank);
    return static_cast<int>(rank);
  }

  [[nodiscard]] int peer(std::int64_t other, int own_rank) const {
    TORCH_CHECK_VALUE(other != own_rank, title_, ": a rank cannot be its own peer");
    return rank(other);
  }

  void one_device(const Tensors& tensors) const {
    TORCH_CHECK_VALUE(!tensors.empty(), title_, " takes at least one tensor");
    for (const at::Tensor& tensor : tensors) {
      TORCH_CHECK_VALUE(tensor.device() == tensors.front().device(), title_, " takes tensors of one device");
    }
  }

  void dense(const at::Tensor& tensor) const {
    TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
                                title_,
                                " takes dense tensors only; all_reduce also takes sparse COO ones. Convert it first.");
  }

  // Requires `tensor` to be dense, of the type and device of `like`, and `times` as long.
  void matches(const at::Tensor& tensor, const at::Tensor& like, std::int64_t times = 1) const {
    alike(tensor, like);
    TORCH_CHECK_VALUE(tensor.numel() == times * like.numel(), title_, ": a tensor has ", tensor.numel(),
                      " elements where ", times * like.numel(), " are needed");
  }

  // Only this rank's own entry must be as long as `like`: the ranks may bring different lengths.
  void one_for_each_rank(const Tensors& list, const at::Tensor& like, int own_rank) const {
    TORCH_CHECK_VALUE(std::ssize(list) == size_, title_, ": a list has ", list.size(), " tensors for ", size_,
                      " ranks");
    for (const at::Tensor& tensor : list) alike(tensor, like);
    matches(list[own_rank], like);
  }

  // The signature of a call on these tensors, which must have the same sizes and types on all ranks.
  [[nodiscard]] CallSignature signature(const Tensors& tensors, const char* operation = "", int root = -1) const {
    constexpr std::string_view kPrefix = "lockstep:";
    CallSignature call{.name = title_ + kPrefix.size(), .operation = operation, .root = root};
    if (!tensors.empty()) call.type = std::string_view{c10::getDtypeNames(tensors.front().scalar_type()).first};
    for (const at::Tensor& tensor : tensors) {
      call.count += tensor.numel();
      call.sizes = derive_seed(call.sizes, tensor.numel(), tensor.scalar_type(), tensor.is_sparse());
    }
    return call;
  }

  // Cuts along the first dimension: evenly, if no sizes are given.
  [[nodiscard]] Tensors split(const at::Tensor& tensor, const std::vector<std::int64_t>& sizes) const {
    dense(tensor);
    if (!sizes.empty()) return tensor.split_with_sizes(sizes);
    TORCH_CHECK_VALUE(tensor.dim() > 0 && tensor.size(0) % size_ == 0, title_, ": a tensor of shape ", tensor.sizes(),
                      " cannot be cut evenly among ", size_, " ranks. Give the split sizes.");
    return tensor.tensor_split(size_);
  }

  [[nodiscard]] Reduction reduction(const c10d::ReduceOp& op, const at::Tensor& tensor) const {
    const at::ScalarType type = tensor.scalar_type();
    const bool integer = at::isIntegralType(type, /*includeBool=*/true) && !at::isBarebonesUnsignedType(type);
    const bool real = at::isFloatingType(type) && tensor.element_size() > 1;
    const bool complex = type == at::kComplexFloat || type == at::kComplexDouble;
    const auto only_if = [&](bool suits, Reduction reduction) {
      TORCH_CHECK_TYPE(suits, title_, ": ReduceOp.", name_of(reduction), " does not take tensors of ", type);
      return reduction;
    };
    switch (op.op_) {
      case c10d::ReduceOp::SUM:
        return only_if(integer || real || complex, Reduction::kSum);
      case c10d::ReduceOp::AVG:
        return only_if(real || complex, Reduction::kAverage);
      case c10d::ReduceOp::PRODUCT:
        return only_if(integer || real || complex, Reduction::kProduct);
      case c10d::ReduceOp::MIN:
        return only_if(integer || real, Reduction::kMin);
      case c10d::ReduceOp::MAX:
        return only_if(integer || real, Reduction::kMax);
      case c10d::ReduceOp::BAND:
        return only_if(integer, Reduction::kAnd);
      case c10d::ReduceOp::BOR:
        return only_if(integer, Reduction::kOr);
      case c10d::ReduceOp::BXOR:
        return only_if(integer, Reduction::kXor);
      default:
        TORCH_CHECK_NOT_IMPLEMENTED(false, title_, ": ReduceOp.PREMUL_SUM is not supported. Multiply, then use SUM.");
    }
  }

 private:
  void alike(const at::Tensor& tensor, const at::Tensor& like) const {
    dense(tensor);
    dense(like);
    TORCH_CHECK_VALUE(tensor.scalar_type() == like.scalar_type() && tensor.device() == like.device(), title_,
                      ": one tensor is ", tensor.scalar_type(), " on ", tensor.device(), " and another ",
                      like.scalar_type(), " on ", like.device());
  }

  const char* title_;
  int size_;
};

}  // namespace lockstep::backend
