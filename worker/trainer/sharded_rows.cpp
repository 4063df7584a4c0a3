#include "worker/trainer/sharded_rows.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/core/InferenceMode.h>

#include "base/text.h"
#include "worker/agreement/together.h"
#include "worker/trainer/table_gradients.h"

namespace lockstep {

class ShardedRows::SmallTable final : public RowSource {
 public:
  SmallTable(Replica& replica, const TableShards& shards, const bool& in_our_backward)
      : replica_(replica),
        name_(shards.table().options().name),
        shape_(shards.sums_shape()),
        in_our_backward_(in_our_backward),
        merger_(replica.compute.kernels().rows().make_merger(shape_)) {}

  void open(const RowRequest::OfTable* request, bool trains) {
    hook_.reset();
    rows_.reset();
    request_ = request;
    trains_ = trains;
    if (trains) merger_->clear();
  }

  // The table keeps this object, but may outlive the trainer.
  void retire() {
    open(nullptr, false);
    merger_.reset();
  }

  Lookup find(const at::Tensor& ids) override {
    if (request_ == nullptr) {
      throw InputError{text("the table ", in_quotes(name_),
                            " is split among the workers, so while it is trained, only ",
                            "a step or an evaluation can read it. Read it once training has ended.")};
    }
    const at::Tensor flat = flat_ids(ids);
    const at::Tensor positions = at::empty(ids.sizes(), at::kLong);
    const std::span found{positions.data_ptr<std::int64_t>(), static_cast<std::size_t>(flat.numel())};
    request_->wanted.find_all(span_of_ids(flat), found.data());
    if (const auto absent = std::ranges::find(found, IdIndex::kAbsent); absent != found.end()) {
      throw InputError{text("the table ", in_quotes(name_), " was asked for the id ",
                            span_of_ids(flat)[absent - found.begin()], ", which its `ids` did not declare for this ",
                            "batch. If forward computes ids, let `ids` compute the same ones from the batch.")};
    }
    if (!rows_.defined()) upload();
    return {rows_, positions.to(rows_.device())};
  }

  [[nodiscard]] std::optional<Parameter> as_parameter() const {
    return hook_ ? std::optional{Parameter{name_, rows_}} : std::nullopt;
  }

  void merge() { merged_ = merger_->finish(); }
  [[nodiscard]] bool is_touched() const { return merged_.capacity > 0; }

  RowGradient gradient_on_host(Communicator& communicator, Device& host) {
    Device& device = communicator.device();
    if (replica_.compute.kernels().is_host() || !is_touched())
      return {{merged_.ids, merged_.capacity}, static_cast<const std::byte*>(merged_.values)};
    std::int64_t count = 0;
    communicator.wait();  // A copy to pageable memory blocks, so it must not wait behind a collective.
    device.copy(&count, merged_.count, sizeof count);
    communicator.wait();
    const auto rows = static_cast<std::size_t>(count);
    reserve(positions_on_host_, rows * sizeof(std::int64_t), host);
    reserve(values_on_host_, rows * shape_.row_bytes(), host);
    device.copy(positions_on_host_.data(), merged_.ids, rows * sizeof(std::int64_t));
    device.copy(values_on_host_.data(), merged_.values, rows * shape_.row_bytes());
    communicator.wait();
    return {{positions_on_host_.as<std::int64_t>(), rows}, values_on_host_.data()};
  }

 private:
  // It is done at the first lookup, so that a lack of memory is the pass's own fault and can be mended.
  void upload() {
    const c10::InferenceMode ordinary_tensors{false};
    const auto count = static_cast<std::int64_t>(std::max<std::size_t>(request_->wanted.size(), 1));
    rows_ = at::from_blob(
                request_->rows->data(), {count, shape_.width}, [kept = request_->rows](void*) {}, at::kFloat)
                .to(replica_.compute.device());
    if (!trains_) return;
    hook_.emplace(
        rows_.requires_grad_(), GradientHook::Mode::kInstead, in_our_backward_,
        [this](const at::Tensor& gradient) { add_table_gradient(*replica_.accumulator, *merger_, shape_, gradient); });
  }

  Replica& replica_;
  std::string name_;
  TableShape shape_;
  const bool& in_our_backward_;
  std::unique_ptr<RowMerger> merger_;  // Its ids are positions in the small table.
  const RowRequest::OfTable* request_ = nullptr;
  bool trains_ = false;
  at::Tensor rows_;
  std::optional<GradientHook> hook_;
  Rows merged_;
  Buffer positions_on_host_;
  Buffer values_on_host_;
};

ShardedRows::ShardedRows(Replica& replica, ShardGroup& shards, Communicator& communicator, const bool& in_our_backward)
    : replica_(replica),
      state_(*replica.shards),
      shards_(shards),
      communicator_(communicator),
      fetches_ahead_(communicator.size() > 1 &&
                     (communicator.transport() != "shm" || !replica.compute.kernels().is_host())),
      exchange_(state_, shards, communicator),
      running_(state_.tables().size()),
      next_(state_.tables().size()),
      evaluated_(state_.tables().size()) {
  for (const TableShards& each : state_.tables())
    each.table().read_from(small_.emplace_back(std::make_shared<SmallTable>(replica, each, in_our_backward)));
}

ShardedRows::~ShardedRows() {
  for (const auto& table : small_) table->retire();
}

void ShardedRows::open(RowRequest& request, RowExchange::Use use) {
  for (std::size_t at = 0; at < small_.size(); ++at)
    small_[at]->open(&request.tables[at], use == RowExchange::Use::kTraining);
  state_.charge();
}

void ShardedRows::close() {
  for (const auto& table : small_) table->open(nullptr, false);
}

void ShardedRows::fetch_for_step(const StepWork& work, const Declare& declare) {
  close();
  if (std::exchange(next_work_, nullptr).get() == &work && next_owners_ == shards_.changes()) {
    std::swap(running_, next_);
  } else {
    running_.clear();
    declare(running_);
    replica_.clock.enter(Phase::kCommunication);
    exchange_.ask(running_, RowExchange::Use::kTraining);
  }
  replica_.clock.enter(Phase::kCommunication);
  exchange_.deliver(running_);
  open(running_, RowExchange::Use::kTraining);
}

void ShardedRows::fetch_for_evaluation(const Declare& declare) {
  close();
  evaluated_.clear();
  declare(evaluated_);
  exchange_.ask(evaluated_, RowExchange::Use::kReading);
  exchange_.deliver(evaluated_, {replica_.settings.ema, replica_.counters.updates});
  open(evaluated_, RowExchange::Use::kReading);
}

void ShardedRows::expect(std::shared_ptr<const StepWork> next, Declare declare) {
  expected_ = [this, next = std::move(next), declare = std::move(declare)] {
    communicator_.device().use_on_this_thread();
    next_.clear();
    bool is_complete = true;
    try {
      declare(next_);
    } catch (const std::exception&) {
      is_complete = false;
    }
    if (!exchange_.ask(next_, RowExchange::Use::kTraining, is_complete)) return;
    exchange_.deliver_unaffected(next_, running_);
    next_work_ = next;
    next_owners_ = shards_.changes();
  };
}

void ShardedRows::fetch_ahead() {
  if (expected_) ahead_ = std::async(std::launch::async, std::exchange(expected_, nullptr));
}

void ShardedRows::finish_fetching_ahead() {
  try {
    if (ahead_.valid()) ahead_.get();
  } catch (const GroupError&) {
    throw;
  } catch (const std::exception& error) {
    throw WorkerError{"fetching rows failed: " + message_of(error)};  // The other ranks are in mid-exchange.
  }
}

void ShardedRows::abandon_fetching_ahead() { ahead_ = {}; }

std::vector<Parameter> ShardedRows::small_tables() const {
  std::vector<Parameter> all;
  for (const auto& table : small_) {
    if (std::optional<Parameter> parameter = table->as_parameter()) all.push_back(std::move(*parameter));
  }
  return all;
}

void ShardedRows::merge() {
  for (const auto& table : small_) table->merge();
}

std::optional<Problem> ShardedRows::push(Vote& vote) {
  std::vector<RowGradient> gradients;
  for (std::size_t at = replica_.model.dense().size(); const auto& table : small_) {
    if (table->is_touched()) vote.touch(at);
    gradients.push_back(table->gradient_on_host(communicator_, state_.host()));
    ++at;
  }
  exchange_.push(running_, gradients);
  close();

  replica_.clock.enter(Phase::kUpdate);
  SquareSum squares;
  std::int64_t growth = 0;
  for (TableShards& table : state_.tables()) {
    const Rows& sums = table.finish_sums(static_cast<int>(replica_.counters.fixed_point_exponent));
    const auto width = static_cast<std::size_t>(table.sums_shape().width);
    for (std::size_t row = 0; row < sums.capacity; ++row) {
      if (shards_.is_primary(owner_of(sums.ids[row], state_.count())))
        state_.host().dense().add_squares(&squares, static_cast<const float*>(sums.values) + (row * width), width);
    }
    growth += table.bytes(table.new_rows()) - table.bytes();
  }
  vote.set_squares(squares);
  try {
    if (growth > 0) state_.require_room(growth);
    for (TableShards& table : state_.tables()) table.make_room();
  } catch (const std::exception& error) {
    return problem_of(error);
  }
  return std::nullopt;
}

}  // namespace lockstep
