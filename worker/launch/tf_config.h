// TensorFlow's description of a cluster, which Kubeflow's TFJob and the clouds' training services set.
#pragma once

#include <optional>
#include <string_view>

#include "coordinator/address.h"

namespace lockstep {

inline constexpr const char* kTfConfigVariable = "TF_CONFIG";

struct TfCluster {
  int rank = 0;  // The chief comes first, then the workers.
  int size = 0;
  Address rank_zero;
};

// None unless the cluster has several tasks that train. Throws InputError, also if this task is not one of them.
std::optional<TfCluster> read_tf_config(std::string_view json);

}  // namespace lockstep
