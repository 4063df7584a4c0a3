// Turns each call of c10d's interface into an Operation, and submits it to an executor.
#include "python/src/backend/backend.h"

#include <ATen/ops/from_blob.h>
#include <Python.h>

#include "python/src/backend/checks.h"
#include "python/src/backend/executors.h"
#include "python/src/backend/transfers.h"

namespace lockstep::backend {
namespace {

using c10d::OpType;
using TensorLists = std::vector<Tensors>;

class Backend final : public c10d::Backend {
 public:
  explicit Backend(GroupOptions options) : c10d::Backend(options.rank, options.size), executors_(std::move(options)) {}

  ~Backend() override {
    executors_.abort();
    close();
  }

  void connect() {
    executors_.submit({}, {.title = "lockstep:connect", .run = [](Channel&) {}})->wait();
  }

  // NOLINTNEXTLINE(readability-const-return-type): as c10d declares it.
  [[nodiscard]] const std::string getBackendName() const override { return "lockstep"; }
  void setSequenceNumberForGroup() override {}
  std::uint64_t getSequenceNumberForGroup() override { return collectives_; }
  void abort() override { executors_.abort(); }
  void shutdown() override { close(); }

  // DDP asks for its buckets this way if DDP_DISABLE_COMM_MEM is 0. The CPU has no index.
  bool supportsTensorAlloc(c10::DeviceIndex device) override { return device < 0; }

  at::Tensor allocateTensor(long size, at::TensorOptions options) override {
    const Checks check{"lockstep:allocate", size_};
    TORCH_CHECK_VALUE(options.device().is_cpu() && size >= 0, check.title(),
                      " takes a size, and the CPU as its device");
    const auto buffer = std::make_shared<Buffer>();
    const std::size_t bytes = size * options.dtype().itemsize();
    CallSignature call = check.signature({});
    call.count = static_cast<std::int64_t>(bytes);
    submit(OpType::UNKNOWN, check, c10d::BarrierOptions{}, call, {}, {}, [=](Channel& channel) {
      *buffer = channel.communicator->allocate(bytes);
    })->wait();
    return at::from_blob(buffer->data(), {size}, [buffer](void* /*data*/) {}, options);
  }

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    const Checks check{"lockstep:broadcast", size_};
    const at::Tensor& tensor = check.single(tensors);
    check.dense(tensor);
    const int root = check.rank(options.rootRank);
    return submit(OpType::BROADCAST, check, options, check.signature(tensors, "", root), tensors, tensors,
                  [=](Channel& channel) { backend::broadcast(*channel.communicator, tensor, root); });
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
    const int root = check.rank(options.rootRank);
    return submit(OpType::REDUCE, check, options, check.signature(tensors, name_of(how), root), tensors, tensors,
                  [=](Channel& channel) { backend::reduce(*channel.communicator, tensor, how, root); });
  }

  WorkPtr allgather(TensorLists& lists, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    const Checks check{"lockstep:all_gather", size_};
    const at::Tensor& input = check.single(inputs);
    const Tensors& outputs = check.single(lists);
    check.one_for_each_rank(outputs, input, rank_);
    return submit(OpType::ALLGATHER, check, options, with_own_count(check.signature(outputs), inputs), inputs, outputs,
                  [=](Channel& channel) { all_gather(*channel.communicator, outputs, input); });
  }

  // `lists` are by rank, and each has a tensor for each input.
  WorkPtr allgather_coalesced(TensorLists& lists, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    const Checks check{"lockstep:all_gather_coalesced", size_};
    check.one_device(inputs);
    TensorLists by_input(inputs.size());
    Tensors outputs;
    for (const Tensors& list : lists) {
      TORCH_CHECK_VALUE(list.size() == inputs.size(), check.title(), ": a list has ", list.size(), " tensors for ",
                        inputs.size(), " inputs");
      for (std::size_t i = 0; i < list.size(); ++i) by_input[i].push_back(outputs.emplace_back(list[i]));
    }
    for (std::size_t i = 0; i < inputs.size(); ++i) check.one_for_each_rank(by_input[i], inputs[i], rank_);
    return submit(OpType::ALLGATHER_COALESCED, check, options, with_own_count(check.signature(outputs), inputs), inputs,
                  outputs, [=](Channel& channel) {
                    for (std::size_t i = 0; i < inputs.size(); ++i) {
                      all_gather(*channel.communicator, by_input[i], inputs[i]);
                    }
                  });
  }

  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
    Tensors outputs{output};
    Tensors inputs{input};
    return allgather_into_tensor_coalesced(outputs, inputs, options);
  }

  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs,
                                          const c10d::AllgatherOptions& options) override {
    const Checks check{"lockstep:all_gather_into_tensor", size_};
    check.one_device(inputs);
    for (std::size_t i = 0; i < inputs.size(); ++i) check.matches(outputs.at(i), inputs[i], size_);
    return submit(OpType::_ALLGATHER_BASE, check, options, check.signature(inputs), inputs, outputs,
                  [=](Channel& channel) {
                    for (std::size_t i = 0; i < inputs.size(); ++i)
                      all_gather(*channel.communicator, outputs[i], inputs[i]);
                  });
  }

  WorkPtr gather(TensorLists& lists, Tensors& inputs, const c10d::GatherOptions& options) override {
    const Checks check{"lockstep:gather", size_};
    const at::Tensor& input = check.single(inputs);
    const int root = check.rank(options.rootRank);
    const Tensors outputs = roots_list(check, lists, input, root);
    return move_parts(OpType::GATHER, check, options, check.signature(inputs, "", root), outputs, only_for(root, input),
                      inputs, outputs);
  }

  WorkPtr scatter(Tensors& outputs, TensorLists& lists, const c10d::ScatterOptions& options) override {
    const Checks check{"lockstep:scatter", size_};
    const at::Tensor& output = check.single(outputs);
    const int root = check.rank(options.rootRank);
    const Tensors inputs = roots_list(check, lists, output, root);
    return move_parts(OpType::SCATTER, check, options, check.signature(outputs, "", root), only_for(root, output),
                      inputs, inputs, outputs);
  }

  WorkPtr reduce_scatter(Tensors& outputs, TensorLists& lists, const c10d::ReduceScatterOptions& options) override {
    const Checks check{"lockstep:reduce_scatter", size_};
    const at::Tensor& output = check.single(outputs);
    const Tensors& inputs = check.single(lists);
    check.one_for_each_rank(inputs, output, rank_);
    const Reduction how = check.reduction(options.reduceOp, output);
    return submit(OpType::REDUCE_SCATTER, check, options, check.signature(inputs, name_of(how)), inputs, outputs,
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
    check.one_device(outputs);
    Reduction how{};
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      check.matches(inputs.at(i), outputs[i], size_);
      how = check.reduction(options.reduceOp, outputs[i]);
    }
    return submit(OpType::_REDUCE_SCATTER_BASE, check, options, check.signature(inputs, name_of(how)), inputs, outputs,
                  [=](Channel& channel) {
                    for (std::size_t i = 0; i < outputs.size(); ++i) {
                      backend::reduce_scatter(*channel.communicator, outputs[i], inputs[i], how);
                    }
                  });
  }

  WorkPtr alltoall_base(at::Tensor& output, at::Tensor& input, std::vector<std::int64_t>& output_sizes,
                        std::vector<std::int64_t>& input_sizes, const c10d::AllToAllOptions& options) override {
    const Checks check{"lockstep:all_to_all_single", size_};
    return swap_parts(check, check.split(output, output_sizes), check.split(input, input_sizes), {input}, {output},
                      options);
  }

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override {
    return swap_parts({"lockstep:all_to_all", size_}, outputs, inputs, inputs, outputs, options);
  }

  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    const Checks check{"lockstep:barrier", size_};
    return submit(OpType::BARRIER, check, options, check.signature({}), {}, {},
                  [](Channel& channel) { channel.values.barrier(); });
  }

  // Every rank reports all missing ranks. The plain barrier keeps the store's rank alive until the others have read it.
  void monitoredBarrier(const c10d::BarrierOptions& options, bool /*wait_all_ranks*/) override {
    executors_.monitored_barrier(options.timeout);
    barrier({})->wait();
  }

  WorkPtr send(Tensors& tensors, int to, int tag) override {
    const Checks check{"lockstep:send", size_};
    return transfer(OpType::SEND, check, {.from = rank_, .to = check.peer(to, rank_)}, tensors, nullptr,
                    [=](Channel& channel, const at::Tensor& tensor) { backend::send(channel, tensor, tag); });
  }

  WorkPtr recv(Tensors& tensors, int from, int tag) override {
    const Checks check{"lockstep:recv", size_};
    return transfer(OpType::RECV, check, {.from = check.peer(from, rank_), .to = rank_}, tensors,
                    std::make_shared<int>(from),
                    [=](Channel& channel, const at::Tensor& tensor) { receive(channel, tensor, tag); });
  }

  WorkPtr recvAnysource(Tensors& tensors, int tag) override {
    const auto sender = std::make_shared<int>(-1);
    const auto run = [sender, take = executors_.receiver_from_any(tag)](Channel&, const at::Tensor& tensor) {
      *sender = take(tensor);
    };
    return transfer(OpType::RECVANYSOURCE, {"lockstep:recvAnySource", size_}, {.from = rank_, .to = rank_}, tensors,
                    sender, run);
  }

 private:
  // Releases the GIL, since an executor's thread may need it to finish.
  void close() {
    const bool locked = Py_IsInitialized() != 0 && PyGILState_Check() != 0;
    const std::unique_ptr<PyThreadState, decltype(&PyEval_RestoreThread)> unlocked{
        locked ? PyEval_SaveThread() : nullptr, &PyEval_RestoreThread};
    executors_.close();
  }

  template <class CallOptions>
  WorkPtr submit(OpType type, const Checks& check, const CallOptions& options, const CallSignature& call,
                 const Tensors& inputs, const Tensors& results, std::function<void(Channel&)> run,
                 std::uint64_t balance = 0) {
    ++collectives_;
    const Tensors& some = inputs.empty() ? results : inputs;
    Operation operation{.type = type,
                        .title = check.title(),
                        .asynchronous = options.asyncOp,
                        .call = call,
                        .balance = balance,
                        .inputs = inputs,
                        .results = results};
    operation.run = std::move(run);
    return executors_.submit_collective(some.empty() ? c10::kCPU : some.front().device(), std::move(operation));
  }

  // Puts the size of this rank's input in the signature, for error messages only.
  static CallSignature with_own_count(CallSignature call, const Tensors& own) {
    call.counts = CallSignature::Counts::kEachRanksOwn;
    call.count = 0;
    for (const at::Tensor& tensor : own) call.count += tensor.numel();
    return call;
  }

  // Runs a gather, scatter or all-to-all. Only a part's sender and receiver know its size: see Operation::balance.
  template <class CallOptions>
  WorkPtr move_parts(OpType type, const Checks& check, const CallOptions& options, CallSignature call,
                     const Tensors& from_ranks, const Tensors& to_ranks, const Tensors& inputs,
                     const Tensors& results) {
    call.counts = CallSignature::Counts::kEachRanksOwn;
    call.sizes = 0;
    std::uint64_t balance = 0;
    for (int peer = 0; peer < size_; ++peer) {
      const auto hash = [&](const Tensors& parts, int from, int to) {
        return peer < std::ssize(parts) && parts[peer].defined() ? derive_seed(from, to, parts[peer].numel()) : 0;
      };
      balance += hash(to_ranks, rank_, peer) - hash(from_ranks, peer, rank_);
    }
    return submit(
        type, check, options, call, inputs, results,
        [=](Channel& channel) { all_to_all(*channel.communicator, from_ranks, to_ranks); }, balance);
  }

  WorkPtr reduce_each(OpType type, const Checks& check, const Tensors& tensors, const c10d::AllreduceOptions& options) {
    check.one_device(tensors);
    Reduction how{};
    for (const at::Tensor& tensor : tensors) {
      if (!tensor.is_sparse()) check.dense(tensor);
      how = check.reduction(options.reduceOp, tensor);
      TORCH_CHECK_NOT_IMPLEMENTED(!tensor.is_sparse() || how == Reduction::kSum || how == Reduction::kAverage,
                                  check.title(), " of a sparse tensor takes ReduceOp.SUM or AVG only");
    }
    CallSignature call = check.signature(tensors, name_of(how));
    // SparseSums compares the shapes itself, with a clearer message.
    if (tensors.size() == 1 && tensors.front().is_sparse()) {
      call.name = "sparse all_reduce";
      call.counts = CallSignature::Counts::kEachRanksOwn;
      call.sizes = 0;
    }
    return submit(type, check, options, call, tensors, tensors, [=](Channel& channel) {
      for (const at::Tensor& tensor : tensors) {
        if (tensor.is_sparse()) {
          channel.sparse.all_reduce(tensor, how == Reduction::kAverage);
        } else {
          all_reduce(*channel.communicator, tensor, how);
        }
      }
    });
  }

  // Checks and returns the list that only the root of a gather or a scatter passes.
  [[nodiscard]] Tensors roots_list(const Checks& check, const TensorLists& lists, const at::Tensor& own,
                                   int root) const {
    check.dense(own);
    if (rank_ != root) return {};
    check.one_for_each_rank(check.single(lists), own, rank_);
    return lists.front();
  }

  WorkPtr swap_parts(const Checks& check, const Tensors& from_ranks, const Tensors& to_ranks, const Tensors& inputs,
                     const Tensors& results, const c10d::AllToAllOptions& options) {
    TORCH_CHECK_VALUE(std::ssize(to_ranks) == size_, check.title(), ": ", to_ranks.size(), " inputs for ", size_,
                      " ranks");
    check.one_for_each_rank(from_ranks, to_ranks[rank_], rank_);
    check.one_for_each_rank(to_ranks, from_ranks[rank_], rank_);
    return move_parts(OpType::ALLTOALL, check, options, check.signature(inputs), from_ranks, to_ranks, inputs, results);
  }

  WorkPtr transfer(OpType type, const Checks& check, Route route, const Tensors& tensors, std::shared_ptr<int> sender,
                   std::function<void(Channel&, const at::Tensor&)> run) {
    const at::Tensor& tensor = check.single(tensors);
    check.dense(tensor);
    const Direction direction = type == OpType::SEND ? Direction::kOut : Direction::kIn;
    return executors_.submit(route, {.type = type,
                                     .title = check.title(),
                                     .inputs = tensors,
                                     .results = tensors,
                                     .sender = std::move(sender),
                                     .run = on_host(tensor, direction, std::move(run))});
  }

  Executors executors_;
  std::atomic<std::uint64_t> collectives_{0};
};

}  // namespace

c10::intrusive_ptr<c10d::Backend> make_backend(GroupOptions options) {
  auto made = c10::make_intrusive<Backend>(std::move(options));
  made->connect();
  return made;
}

}  // namespace lockstep::backend
