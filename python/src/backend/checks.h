// What is wrong with a call is refused before it is queued, which leaves the group usable.
#pragma once

#include <torch/csrc/distributed/c10d/Types.hpp>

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

  void dense(const at::Tensor& tensor) const {
    TORCH_CHECK_NOT_IMPLEMENTED(tensor.layout() == at::kStrided && !tensor.is_quantized() && !tensor.is_nested(),
                                title_,
                                " takes dense tensors only; all_reduce also takes sparse COO ones. Convert it first.");
  }

  // `tensor` is dense, of the type and device of `like`, and `times` as long.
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
    const auto only_if = [&](bool suits, Reduction reduction, const char* name) {
      TORCH_CHECK_TYPE(suits, title_, ": ReduceOp.", name, " does not take tensors of ", type);
      return reduction;
    };
    switch (op.op_) {
      case c10d::ReduceOp::SUM:
        return only_if(integer || real || complex, Reduction::kSum, "SUM");
      case c10d::ReduceOp::AVG:
        return only_if(real || complex, Reduction::kAverage, "AVG");
      case c10d::ReduceOp::PRODUCT:
        return only_if(integer || real || complex, Reduction::kProduct, "PRODUCT");
      case c10d::ReduceOp::MIN:
        return only_if(integer || real, Reduction::kMin, "MIN");
      case c10d::ReduceOp::MAX:
        return only_if(integer || real, Reduction::kMax, "MAX");
      case c10d::ReduceOp::BAND:
        return only_if(integer, Reduction::kAnd, "BAND");
      case c10d::ReduceOp::BOR:
        return only_if(integer, Reduction::kOr, "BOR");
      case c10d::ReduceOp::BXOR:
        return only_if(integer, Reduction::kXor, "BXOR");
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
