#pragma once

#include "collectives/host_values.h"
#include "worker/trainer/dense_gradients.h"
#include "worker/trainer/replica.h"
#include "worker/trainer/sharded_rows.h"
#include "worker/trainer/table_gradients.h"

namespace lockstep {

// Everything that depends on the set of workers. It holds no training state, so a new group can replace an old one.
class Group {
 public:
  // Collective. Only the ranks that `host_of_rank` gives one number share a host; if it is empty, all do.
  Group(std::unique_ptr<Communicator> connected, Replica& replica, std::vector<int> host_of_rank, Log& log);
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  [[nodiscard]] int rank() const { return communicator->rank(); }
  [[nodiscard]] int size() const { return communicator->size(); }

  void allocate_gradients();  // Collective. Call it again after parameters are thawed.
  // Counts against the memory limit what is now held outside LibTorch: buckets, sparse rows and scratch. Those are not
  // refused when they grow, which may be in the middle of a collective; the tensors get that much less.
  void charge_buffers();
  void clear_gradients();
  void reset_grads();  // Sets every parameter's .grad to undefined.

  // Sums the gradients into `dense` and `tables`. Throws InputError if a script's own backward pass has left any.
  void backward(const std::vector<at::Tensor>& outputs, const std::vector<at::Tensor>& their_gradients);

  // Collective. A stage calls the first once a step, before it computes for long, so that the next step's rows can
  // travel meanwhile. The second waits until they have.
  void lend_communicator();
  void claim_communicator();

  // Each makes one queue wait for the work now in the other. Neither waits for a GPU.
  void communicate_after_compute();
  void compute_after_communication();

  std::unique_ptr<Communicator> communicator;
  HostValues host;
  Link link;
  std::size_t bucket_bytes;
  std::optional<DenseGradients> dense;
  std::optional<TableGradients> tables;
  std::optional<ShardGroup> shards;
  std::optional<ShardedRows> rows;  // Set if any table is sharded.

 private:
  Replica& replica_;
  WireFormat wire_;
  SparseOptions sparse_options_;
  std::unique_ptr<Event> computed_;
  std::unique_ptr<Event> communicated_;
  bool in_our_backward_ = false;
  std::int64_t transports_own_bytes_ = communicator->device().meter().bytes();
  std::int64_t charged_ = 0;
};

}  // namespace lockstep
