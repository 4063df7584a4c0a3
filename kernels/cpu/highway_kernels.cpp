// Compiles the CPU kernels for each instruction set, and picks among them at run time. Highway includes this file once
// for each set.
#include <algorithm>
#include <cstring>
#include <span>

#include "kernels/cpu/kernels.h"
#include "kernels/cpu/memory.h"
#include "kernels/cpu/streaming_copy.h"
#include "kernels/cpu/sum.h"
#include "kernels/scalar.h"

// The formulas need operators and a compile-time width, which scalable vectors lack. Before SSE4, vectors cannot round,
// and the later kinds of AVX-512 add nothing that the formulas use.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_SSE4 | HWY_NEON | HWY_EMU128 | HWY_SCALAR))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/highway_kernels.cpp"
#include <hwy/cache_control.h>
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace lockstep::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// The SIMD version of OneLane: the same operations on a whole vector.
template <class T>
struct Lanes {
  using Tag = hn::ScalableTag<T>;
  using Values = hn::Vec<Tag>;
  using Mask = hn::Mask<Tag>;
  static constexpr std::size_t kCount = hn::MaxLanes(Tag{});

  static LOCKSTEP_FORMULA Values all(T value) { return hn::Set(Tag{}, value); }
  static LOCKSTEP_FORMULA Values load(const T* from) { return hn::LoadU(Tag{}, from); }
  static LOCKSTEP_FORMULA Values load_floats(const float* from) {
    return hn::PromoteTo(Tag{}, hn::LoadU(hn::Rebind<float, Tag>{}, from));
  }
  static LOCKSTEP_FORMULA void store(T* to, Values values) { hn::StoreU(values, Tag{}, to); }
  static LOCKSTEP_FORMULA Values abs(Values values) { return hn::Abs(values); }
  static LOCKSTEP_FORMULA Values sqrt(Values values) { return hn::Sqrt(values); }
  static LOCKSTEP_FORMULA Values round(Values values) { return hn::Round(values); }
  static LOCKSTEP_FORMULA Values zero_if(Mask mask, Values values) { return hn::IfThenZeroElse(mask, values); }
  static LOCKSTEP_FORMULA Values zero_unless(Mask mask, Values values) { return hn::IfThenElseZero(mask, values); }
  static LOCKSTEP_FORMULA Values pick(bool first, Values one, Values other) {
    return hn::IfThenElse(all(static_cast<T>(first)) == all(1), one, other);
  }
  static LOCKSTEP_FORMULA bool every(Mask mask) { return hn::AllTrue(Tag{}, mask); }
  static LOCKSTEP_FORMULA void add_as_integers(std::int64_t* into, Values values) {
    const hn::RebindToSigned<Tag> integers;
    hn::StoreU(hn::LoadU(integers, into) + hn::ConvertTo(integers, values), integers, into);
  }
};

#include "kernels/formulas-inl.h"
// These need the formulas.
#include "kernels/cpu/dense-inl.h"
#include "kernels/cpu/update-inl.h"

void copy_past_cache(std::byte* to, const std::byte* from, std::size_t bytes) {
  constexpr hn::ScalableTag<std::uint32_t> kWords;
  constexpr std::size_t kVector = hn::MaxLanes(kWords) * sizeof(std::uint32_t);
  std::size_t done = 0;
  for (; done + kVector <= bytes; done += kVector) {
    hn::Stream(hn::LoadU(kWords, reinterpret_cast<const std::uint32_t*>(from + done)), kWords,
               reinterpret_cast<std::uint32_t*>(to + done));
  }
  hwy::FlushStream();
  if (done < bytes) std::memcpy(to + done, from + done, bytes - done);
}

std::unique_ptr<DenseKernels> make_dense() { return std::make_unique<Dense>(); }
std::unique_ptr<UpdateKernels> make_updates() { return std::make_unique<Updates>(); }

}  // namespace lockstep::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep {

HWY_EXPORT(make_dense);
HWY_EXPORT(make_updates);
HWY_EXPORT(sum_arrays);
HWY_EXPORT(sum_rows);
HWY_EXPORT(copy_past_cache);

std::unique_ptr<DenseKernels> make_cpu_dense_kernels() { return HWY_DYNAMIC_DISPATCH(make_dense)(); }
std::unique_ptr<UpdateKernels> make_cpu_update_kernels() { return HWY_DYNAMIC_DISPATCH(make_updates)(); }

void cpu_sum(std::span<void* const> targets, std::span<const void* const> sources, std::size_t count, DType type) {
  HWY_DYNAMIC_DISPATCH(sum_arrays)(targets, sources, count, type);
}

void cpu_sum_rows(void* sums, const void* from, std::span<const std::uint32_t> places, std::size_t first_new,
                  TableShape table) {
  HWY_DYNAMIC_DISPATCH(sum_rows)(sums, from, places, first_new, table);
}

void streaming_copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  HWY_DYNAMIC_DISPATCH(copy_past_cache)(to, from, bytes);
}

}  // namespace lockstep
#endif
