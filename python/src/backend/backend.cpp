// Turns each call of c10d's interface into an operation on a lane.
#include "python/src/backend/backend.h"

#include <Python.h>

#include "python/src/backend/checks.h"
#include "python/src/backend/lanes.h"

namespace lockstep::backend {
namespace {

using c10d::OpType;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using TensorLists = std::vector<Tensors>;

class Backend final : public c10d::Backend {
 public:
  explicit Backend(GroupOptions options) : c10d::Backend(options.rank, options.size), lanes_(std::move(options)) {}

  ~Backend() override {
    lanes_.abort();
    close();
  }

  void connect() {
    lanes_.submit(c10::kCPU, {.title = "lockstep:connect", .run = [](Channel&) {}})->wait();
  }

  // NOLINTNEXTLINE(readability-const-return-type): as c10d declares it.
  [[nodiscard]] const std::string getBackendName() const override { return "lockstep"; }
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return collectives_; }
  void abort() override { lanes_.abort(); }
  void shutdown() override { close(); }

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    const Checks check{"lockstep:broadcast", size_};
    const at::Tensor& tensor = check.single(tensors);
    check.dense(tensor);
    return submit(OpType::BROADCAST, check, options, tensor, tensors,
                  [=, root = check.rank(options.rootRank)](Channel& channel) {
                    backend::broadcast(*channel.communicator, tensor, root);
                  });
  }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    const Checks check{"lockstep:all_reduce", size_};
    return reduce_each(OpType::ALLREDUCE, check, {check.single(tensors)}, options);
  }

  // A sparse tensor comes here from a GPU, and to allreduce() from the CPU.
  WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return allreduce(tensors, options);
  }

  WorkPtr allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    return reduce_each(OpType::ALLREDUCE_COALESCED, {"lockstep:all_reduce_coalesced", size_}, tensors, options);
  }

  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    const Checks check{"lockstep:reduce", size_};
    const at::Tensor& tensor = check.single(tensors);
    check.dense(tensor);
    const Reduction how = check.reduction(options.reduceOp, tensor);
    return submit(OpType::REDUCE, check, options, tensor, tensors,
                  [=, root = check.rank(options.rootRank)](Channel& channel) {
                    backend::reduce(*channel.communicator, tensor, how, root);
                  });
  }

  WorkPtr allgather(TensorLists& lists, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    const Checks check{"lockstep:all_gather", size_};
    const at::Tensor& input = check.single(inputs);
    const Tensors& outputs = check.single(lists);
    check.one_for_each_rank(outputs, input, rank_);
    return submit(OpType::ALLGATHER, check, options, input, outputs,
                  [=](Channel& channel) { all_gather(*channel.communicator, outputs, input); });
  }

  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
    Tensors outputs{output};
    Tensors inputs{input};
    return allgather_into_tensor_coalesced(outputs, inputs, options);
  }

  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& options) override {
    const Checks check{"lockstep:all_gather_into_tensor", size_};
    for (std::size_t i = 0; i < inputs.size(); ++i) check.matches(outputs.at(i), inputs[i], size_);
    return submit(OpType::_ALLGATHER_BASE, check, options, inputs.at(0), outputs, [=](Channel& channel) {
      for (std::size_t i = 0; i < inputs.size(); ++i) all_gather(*channel.communicator, outputs[i], inputs[i]);
    });
  }

  WorkPtr gather(TensorLists& lists, Tensors& inputs, const c10d::GatherOptions& options) override {
    const Checks check{"lockstep:gather", size_};
    const at::Tensor& input = check.single(inputs);
    const int root = check.rank(options.rootRank);
    const Tensors outputs = roots_list(check, lists, input, root);
    return submit(OpType::GATHER, check, options, input, outputs,
                  [=](Channel& channel) { backend::gather(*channel.communicator, outputs, input, root); });
  }

  WorkPtr scatter(Tensors& outputs, TensorLists& lists, const c10d::ScatterOptions& options) override {
    const Checks check{"lockstep:scatter", size_};
    const at::Tensor& output = check.single(outputs);
    const int root = check.rank(options.rootRank);
    const Tensors inputs = roots_list(check, lists, output, root);
    return submit(OpType::SCATTER, check, options, output, outputs,
                  [=](Channel& channel) { backend::scatter(*channel.communicator, output, inputs, root); });
  }

  WorkPtr reduce_scatter(Tensors& outputs, TensorLists& lists, const c10d::ReduceScatterOptions& options) override {
    const Checks check{"lockstep:reduce_scatter", size_};
    const at::Tensor& output = check.single(outputs);
    const Tensors& inputs = check.single(lists);
    check.one_for_each_rank(inputs, output, rank_);
    const Reduction how = check.reduction(options.reduceOp, output);
    return submit(OpType::REDUCE_SCATTER, check, options, output, outputs,
                  [=](Channel& channel) { backend::reduce_scatter(*channel.communicator, output, inputs, how); });
  }

  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input,
                               const c10d::ReduceScatterOptions& options) override {
    Tensors outputs{output};
    Tensors inputs{input};
    return reduce_scatter_tensor_coalesced(outputs, inputs, options);
  }

  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::ReduceScatterOptions& options) override {
    const Checks check{"lockstep:reduce_scatter_tensor", size_};
    Reduction how{};
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      check.matches(inputs.at(i), outputs[i], size_);
      how = check.reduction(options.reduceOp, outputs[i]);
    }
    return submit(OpType::_REDUCE_SCATTER_BASE, check, options, outputs.at(0), outputs, [=](Channel& channel) {
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        backend::reduce_scatter(*channel.communicator, outputs[i], inputs[i], how);
      }
    });
  }

  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<std::int64_t>& output_sizes,
                        std::vector<std::int64_t>& input_sizes, const c10d::AllToAllOptions& options) override {
    const Checks check{"lockstep:all_to_all_single", size_};
    return swap_parts(check, check.split(output, output_sizes), check.split(input, input_sizes), {output}, options);
  }

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override {
    return swap_parts({"lockstep:all_to_all", size_}, outputs, inputs, outputs, options);
  }

  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    ++collectives_;
    return lanes_.submit(c10::kCPU, {OpType::BARRIER, "lockstep:barrier", options.asyncOp, {}, [](Channel& channel) {
                                       channel.values.barrier();
                                     }});
  }

  WorkPtr send(Tensors& tensors, int to, int tag) override {
    return transfer(OpType::SEND, {"lockstep:send", size_}, {.from = rank_, .to = to}, tensors, tag);
  }

  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    return transfer(OpType::RECV, {"lockstep:recv", size_}, {.from = from, .to = rank_}, tensors, tag);
  }

  WorkPtr recvAnysource(Tensors& /*tensors*/, int /*tag*/) override {
    TORCH_CHECK_NOT_IMPLEMENTED(false, "lockstep:recv cannot receive from any rank. Name the sender with src=.");
  }

 private:
  // A lane's thread may need Python's lock to finish.
  void close() {
    const bool locked = Py_IsInitialized() != 0 && PyGILState_Check() != 0;
    const std::unique_ptr<PyThreadState, decltype(&PyEval_RestoreThread)> unlocked{
        locked ? PyEval_SaveThread() : nullptr, &PyEval_RestoreThread};
    lanes_.close();
  }

  template <class CallOptions>
  WorkPtr submit(OpType type, const Checks& check, const CallOptions& options, const at::Tensor& on_device,
                 const Tensors& results, std::function<void(Channel&)> run) {
    ++collectives_;
    return lanes_.submit(on_device.device(), {type, check.title(), options.asyncOp, results, std::move(run)});
  }

  WorkPtr reduce_each(OpType type, const Checks& check, const Tensors& tensors, const c10d::AllreduceOptions& options) {
    Reduction how{};
    for (const at::Tensor& tensor : tensors) {
      if (!tensor.is_sparse()) check.dense(tensor);
      how = check.reduction(options.reduceOp, tensor);
      TORCH_CHECK_NOT_IMPLEMENTED(!tensor.is_sparse() || how == Reduction::kSum || how == Reduction::kAverage,
                                  check.title(), " of a sparse tensor takes ReduceOp.SUM or AVG only");
      TORCH_CHECK_VALUE(tensor.device() == tensors.front().device(), check.title(), " takes tensors of one device");
    }
    return submit(type, check, options, tensors.at(0), tensors, [=](Channel& channel) {
      for (const at::Tensor& tensor : tensors) {
        if (tensor.is_sparse()) {
          channel.sparse.all_reduce(tensor, how == Reduction::kAverage);
        } else {
          all_reduce(*channel.communicator, tensor, how);
        }
      }
    });
  }

  // The list that only the root of a gather or a scatter brings.
  [[nodiscard]] Tensors roots_list(const Checks& check, const TensorLists& lists, const at::Tensor& own,
                                   int root) const {
    check.dense(own);
    if (rank_ != root) return {};
    check.one_for_each_rank(check.single(lists), own, rank_);
    return lists.front();
  }

  WorkPtr swap_parts(const Checks& check, const Tensors& outputs, const Tensors& inputs, const Tensors& results,
                     const c10d::AllToAllOptions& options) {
    TORCH_CHECK_VALUE(std::ssize(inputs) == size_, check.title(), ": ", inputs.size(), " inputs for ", size_, " ranks");
    check.one_for_each_rank(outputs, inputs[rank_], rank_);
    check.one_for_each_rank(inputs, outputs[rank_], rank_);
    return submit(OpType::ALLTOALL, check, options, inputs.front(), results,
                  [=](Channel& channel) { all_to_all(*channel.communicator, outputs, inputs); });
  }

  WorkPtr transfer(OpType type, const Checks& check, Route route, const Tensors& tensors, int tag) {
    const at::Tensor& tensor = check.single(tensors);
    check.dense(tensor);
    TORCH_CHECK_VALUE(check.rank(route.from) != check.rank(route.to), check.title(), ": a rank cannot be its own peer");
    const auto run = [=](Channel& channel) { (type == OpType::SEND ? backend::send : receive)(channel, tensor, tag); };
    return lanes_.submit(tensor.device(), {.type = type, .title = check.title(), .results = tensors, .run = run},
                         route);
  }

  Lanes lanes_;
  std::atomic<std::uint64_t> collectives_{0};
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> make_backend(GroupOptions options) {
  auto made = c10::make_intrusive<Backend>(std::move(options));
  made->connect();
  return made;
}

}  // namespace lockstep::backend
