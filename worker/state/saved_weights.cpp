#include "worker/state/saved_weights.h"

#include <ATen/ops/empty_like.h>

#include "base/text.h"
#include "kernels/device.h"
#include "worker/state/restore.h"

namespace lockstep {

at::Tensor saved_weights(const Checkpoint& saved, const std::string& name, at::IntArrayRef shape) {
  const SafetensorsFile& file = saved.file;
  const auto stored = [&](std::string_view prefix) { return stored_tensor(saved, text(prefix, name), shape); };
  if (at::Tensor plain = stored(""); plain.defined()) return plain;
  at::Tensor weights = stored(Registry::kModelPrefix);
  at::Tensor average = stored("average/");
  if (!average.defined()) return weights;
  if (file.find("averaged_until/" + name) == nullptr) return average;

  // A table's row is averaged only when it is next touched, so it has to catch up. Early checkpoints lack the decay.
  const at::Tensor until = view_of(file.find("averaged_until/" + name), shape.slice(0, 1));
  const at::Tensor updates = view_of(file.find("run/updates"), {});
  const auto decay = file.metadata().find(kEmaKey);
  if (decay == file.metadata().end() || !until.defined() || !updates.defined()) return weights;
  if (const at::Tensor master = stored(Registry::kMasterPrefix); master.defined()) weights = master;
  at::Tensor now = at::empty_like(average);
  const UpdateTarget rows{.weights = weights.data_ptr<float>(),
                          .average = average.data_ptr<float>(),
                          .averaged_until = until.data_ptr<std::int64_t>()};
  make_cpu_device()->updates().read_row_averages(now.data_ptr<float>(), rows, {shape[0], shape[1]},
                                                 {std::stod(decay->second), updates.item<std::int64_t>()});
  return now;
}

}  // namespace lockstep
