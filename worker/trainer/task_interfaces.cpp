#include "worker/trainer/task_interfaces.h"

namespace lockstep {

TaskInterfaces::TaskInterfaces(Task& task)
    : sample_loss(dynamic_cast<SampleLoss*>(&task)),
      batch_wide_loss(dynamic_cast<BatchWideLoss*>(&task)),
      ranking(dynamic_cast<Ranking*>(&task)),
      assets(dynamic_cast<AssetSource*>(&task)),
      pictures(dynamic_cast<PictureSource*>(&task)),
      script(dynamic_cast<Script*>(&task)),
      updater(dynamic_cast<UpdaterSource*>(&task)),
      observer(dynamic_cast<RunObserver*>(&task)) {}

}  // namespace lockstep
