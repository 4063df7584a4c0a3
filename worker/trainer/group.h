#pragma once

#include "collectives/host_values.h"
#include "worker/trainer/dense_gradients.h"
#include "worker/trainer/table_gradients.h"

namespace lockstep {

// All that depends on who the workers are. No state of the run lives here, so a new group can take an old one's place.
struct Group {
  // Collective.
  Group(std::unique_ptr<Communicator> connected, const Settings& settings, Model& model, Accumulator& accumulator,
        Compute& compute)
      : communicator(std::move(connected)),
        host(*communicator),
        link(measure_link(*communicator)),
        bucket_bytes(settings.bucket_size > 0 ? settings.bucket_size : bucket_bytes_for(link, size())),
        dense(model, accumulator, compute, *communicator, bucket_bytes, settings.wire),
        tables(model, accumulator, compute.kernels(), *communicator, link, settings.sparse_scheme) {}

  [[nodiscard]] int rank() const { return communicator->rank(); }
  [[nodiscard]] int size() const { return communicator->size(); }

  std::unique_ptr<Communicator> communicator;
  HostValues host;
  Link link;
  std::size_t bucket_bytes;
  DenseGradients dense;
  TableGradients tables;
};

}  // namespace lockstep
