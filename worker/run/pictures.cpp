#include "worker/run/pictures.h"

#include "base/random.h"
#include "base/text.h"
#include "worker/task/pictures.h"
#include "worker/trainer/evaluation_mode.h"

namespace lockstep {
namespace {

constexpr std::int64_t kMostPixels = 1 << 26;

Bitmap bitmap_of(const Picture& picture) {
  const at::Tensor& values = picture.values;
  const bool rgb = values.dim() == 3 && values.size(2) == 3 && values.scalar_type() == at::kByte;
  if ((!rgb && values.dim() != 2) || values.numel() == 0 || values.size(0) * values.size(1) > kMostPixels) {
    throw std::invalid_argument{text(in_quotes(picture.name), " is ", values.scalar_type(), " of ", values.sizes(),
                                     ". Give a matrix, or bytes of [height, width, 3], of at most ",
                                     counted(kMostPixels, "pixel"))};
  }
  const auto height = static_cast<int>(values.size(0));
  const auto width = static_cast<int>(values.size(1));
  const at::Tensor here = values.to(at::kCPU, rgb ? at::kByte : at::kFloat).contiguous();
  if (!rgb) return heat_map({here.const_data_ptr<float>(), static_cast<std::size_t>(here.numel())}, height, width);
  const auto* const bytes = here.const_data_ptr<std::uint8_t>();
  return {height, width, {bytes, bytes + here.numel()}};
}

}  // namespace

void record_pictures_if_due(Trainer& trainer, RunFolder* folder, Log& log) {
  Replica& replica = trainer.replica();
  PictureSource* const source = replica.interfaces.pictures;
  if (source == nullptr) return;
  const std::int64_t step = replica.counters.step;
  const std::int64_t every = replica.settings.eval_every;
  if (!(every > 0 ? step % every == 0 : trainer.ends_an_epoch()) && !trainer.is_at_last_step()) return;
  trainer.gather_averages();
  if (folder == nullptr || !replica.settings.tensorboard) return;

  replica.clock.enter(Phase::kEvaluation);
  const Sample first{0, derive_seed(replica.settings.seed, SeedUse::kAugmentation, 0, 0)};
  const auto record = [&](const char* prefix, const Dataset* data) {
    if (data == nullptr || data->size() == 0) return;
    try {
      const EvaluationMode mode{replica};
      const Batch batch = replica.compute.upload(data->load({&first, 1}));
      replica.compute.seed(first.seed);
      const Autocast autocast{replica.compute.device().type(), replica.settings.precision};
      for (const Picture& picture : source->pictures(batch)) {
        folder->append(step, prefix + picture.name, bitmap_of(picture));
      }
    } catch (const std::exception& error) {
      log.warn(text("step ", step, " lacks pictures of ", data->describe(first.index), ": ", message_of(error)));
    }
  };
  record("train/", &replica.task.train_data());
  record("eval/", replica.task.eval_data());
  replica.clock.enter(Phase::kOther);
}

}  // namespace lockstep
