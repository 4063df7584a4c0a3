#pragma once

#include "collectives/host_values.h"
#include "worker/trainer/dense_gradients.h"
#include "worker/trainer/replica.h"
#include "worker/trainer/table_gradients.h"

namespace lockstep {

// All that depends on who the workers are. No state of the run lives here, so a new group can take an old one's place.
class Group {
 public:
  Group(std::unique_ptr<Communicator> connected, Replica& replica);  // Collective.
  Group(const Group&) = delete;
  Group& operator=(const Group&) = delete;
  ~Group();

  [[nodiscard]] int rank() const { return communicator->rank(); }
  [[nodiscard]] int size() const { return communicator->size(); }

  void make_room_for_gradients();  // Collective. Again whenever the model trains more parameters.
  void clear_gradients();
  void forget_grads();  // Leaves no parameter with a .grad.

  // Sums the gradients into `dense` and `tables`. Throws InputError if a script's own backward pass has left any.
  void backward(const std::vector<at::Tensor>& outputs, const std::vector<at::Tensor>& their_gradients);

  // Each makes one queue wait for what the other has so far. The host waits for neither.
  void communicate_after_compute();
  void compute_after_communication();

  std::unique_ptr<Communicator> communicator;
  HostValues host;
  Link link;
  std::size_t bucket_bytes;
  std::optional<DenseGradients> dense;
  std::optional<TableGradients> tables;

 private:
  Replica& replica_;
  std::unique_ptr<Event> computed_;
  std::unique_ptr<Event> communicated_;
  bool in_our_backward_ = false;
};

}  // namespace lockstep
