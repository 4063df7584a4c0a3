#include "worker/trainer/wire.h"

#include <set>

#include "base/text.h"
#include "collectives/bfloat16_all_reduce.h"
#include "collectives/narrow_all_reduce.h"
#include "worker/settings/wire_room.h"

namespace lockstep {
namespace {

class Bfloat16Wire final : public Wire {
 public:
  using Wire::Wire;

  void send(const Bucket& bucket) override {
    if (!bucket.may_be_rounded) return Wire::send(bucket);
    all_reduce_(reinterpret_cast<float*>(sums_.data) + bucket.offset, bucket.count);
  }

 private:
  Bfloat16AllReduce all_reduce_{sums_.communicator};
};

class IntegerWire final : public Wire {
 public:
  IntegerWire(const Sums& sums, NarrowFormat format, Replica& replica)
      : Wire(sums),
        compute_(replica.compute.kernels()),
        exact_(replica.settings.exact),
        narrow_(sums.communicator, sums.gradient_count, format, sums.type, replica.wire_ranges.data_ptr<float>()) {
    if (!exact_) replica.wire_ranges.zero_();  // They are not part of the state, so the ranks' may differ.
  }

  void begin_attempt(std::uint64_t seed, double gain) override {
    seed_ = derive_seed(seed, SeedUse::kRounding, sums_.communicator.rank());
    gain_ = static_cast<float>(gain);
    taken_.clear();
    narrow_.clear(compute_);
  }

  void begin_micro_batch(std::uint64_t seed) override {
    if (exact_) seed_ = derive_seed(seed, SeedUse::kRounding);
  }

  // The integers have room for one gradient of each micro-batch. A parameter that gets a second travels whole.
  void take(std::size_t offset, std::span<const float> gradient) override {
    if (!exact_) return;
    const bool is_first = taken_.emplace(seed_, offset).second;
    narrow_.add(compute_, offset, gradient, is_first ? gain_ : std::numeric_limits<float>::infinity(), seed_);
  }

  void send(const Bucket& bucket) override {
    if (!bucket.may_be_rounded) return Wire::send(bucket);
    if (!exact_) {
      const std::span own{reinterpret_cast<const float*>(sums_.data) + bucket.offset, bucket.count};
      narrow_.add(sums_.communicator.device(), bucket.offset, own, 1, seed_);
    }
    narrow_.reduce(bucket.offset, bucket.count);
  }

  void finish() override { narrow_.reduce_overflows(sums_.data); }
  void complete(float* totals) override { narrow_.read(compute_, totals); }
  void commit() override { narrow_.adapt_ranges(compute_); }

 private:
  Device& compute_;
  bool exact_;
  NarrowAllReduce narrow_;
  std::uint64_t seed_ = 0;
  float gain_ = 1;
  std::set<std::pair<std::uint64_t, std::size_t>> taken_;  // Each gradient's micro-batch and offset.
};

}  // namespace

void Wire::send(const Bucket& bucket) {
  sums_.communicator.all_reduce(sums_.data + (bucket.offset * size_of(sums_.type)), bucket.count, sums_.type);
}

WireFormat usable_wire(const Settings& settings, int ranks, Log& log) {
  if (ranks == 1 && !settings.exact) return WireFormat::kFp32;
  if (wire_has_room(settings.wire, settings, ranks)) return settings.wire;
  const NarrowFormat format = narrow_format_of(settings.wire, settings, ranks);
  log.warn(text("--wire int", format.bits, " has room for ", NarrowFormat{format.bits, kLeastWireLevels}.most(),
                " contributions, and a step has ",
                counted(format.contributions, settings.exact ? "micro-batch" : "worker"),
                ", so gradients travel whole. ",
                format.bits == 8 ? "Use --wire int16"
                : settings.exact ? "Raise --micro-batch"
                                 : "Use --wire bf16",
                settings.exact ? " in a new run." : "."));
  return WireFormat::kFp32;
}

std::unique_ptr<Wire> make_wire(WireFormat format, const Wire::Sums& sums, Replica& replica) {
  if (format == WireFormat::kFp32 || sums.gradient_count == 0) return std::make_unique<Wire>(sums);
  if (format == WireFormat::kBf16) return std::make_unique<Bfloat16Wire>(sums);
  return std::make_unique<IntegerWire>(sums, narrow_format_of(format, replica.settings, sums.communicator.size()),
                                       replica);
}

}  // namespace lockstep
