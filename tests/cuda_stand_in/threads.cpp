// A block's threads as coroutines. Each runs to its end, unless it must wait for others at a barrier or a shuffle.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <array>
#include <deque>
#include <memory>

namespace lockstep::cuda_stand_in {
namespace {

constexpr unsigned kWarp = 32;
constexpr unsigned kMostThreads = 1024;

class Block {
 public:
  Block(unsigned threads, const std::function<void()>& body) : threads_(threads), body_(body) {}

  // False if some threads wait at a barrier that others never reach.
  bool run(void (*entry)()) {
    for (next_ = 0, ended_ = 0, used_ = 0; next_ < threads_ || !runnable_.empty();) {
      if (runnable_.empty()) runnable_.push_back(&new_fiber(entry));
      current_ = runnable_.front();
      runnable_.pop_front();
      swapcontext(&scheduler_, &current_->context);
    }
    return ended_ == threads_;
  }

  void work() {
    for (; next_ < threads_; ++ended_) {
      threadIdx.x = next_++;
      body_();
    }
  }

  void meet_block() { meet(at_block_barrier_, threads_); }

  std::uint64_t read_lane(std::uint64_t mine, unsigned lane) {
    const unsigned warp = threadIdx.x / kWarp;
    offered_[threadIdx.x] = mine;
    meet(at_warp_barrier_[warp], kWarp);
    const std::uint64_t theirs = offered_[warp * kWarp + lane];
    meet(at_warp_barrier_[warp], kWarp);
    return theirs;
  }

 private:
  struct Fiber {
    ucontext_t context;
    std::array<char, 32 << 10> stack;
  };
  using Fibers = std::deque<Fiber*>;

  Fiber& new_fiber(void (*entry)()) {
    if (used_ == fibers_.size()) fibers_.push_back(std::make_unique_for_overwrite<Fiber>());
    Fiber& fiber = *fibers_[used_++];
    getcontext(&fiber.context);
    fiber.context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_size = fiber.stack.size()};
    fiber.context.uc_link = &scheduler_;
    makecontext(&fiber.context, entry, 0);
    return fiber;
  }

  void meet(Fibers& waiting, unsigned expected) {
    if (waiting.size() + 1 == expected) {
      runnable_.insert(runnable_.end(), waiting.begin(), waiting.end());
      waiting.clear();
      return;
    }
    const unsigned thread = threadIdx.x;
    waiting.push_back(current_);
    swapcontext(&current_->context, &scheduler_);
    threadIdx.x = thread;
  }

  unsigned threads_;
  const std::function<void()>& body_;
  unsigned next_ = 0;
  unsigned ended_ = 0;
  std::size_t used_ = 0;
  ucontext_t scheduler_{};
  std::deque<std::unique_ptr<Fiber>> fibers_;
  Fiber* current_ = nullptr;
  Fibers runnable_;
  Fibers at_block_barrier_;
  std::array<Fibers, kMostThreads / kWarp> at_warp_barrier_;
  std::array<std::uint64_t, kMostThreads> offered_{};
};

Block* running = nullptr;  // CUDA's built-in functions take no handle.
int grids = 0;

}  // namespace

int grids_run() { return grids; }

cudaError_t run_grid(const cudaLaunchConfig_t& config, const std::function<void()>& thread) {
  if (config.gridDim.x == 0 || config.blockDim.x > kMostThreads) return cudaErrorInvalidConfiguration;
  Block block{config.blockDim.x, thread};
  ++grids;
  running = &block;
  gridDim = config.gridDim;
  bool ended = true;
  for (blockIdx.x = 0; ended && blockIdx.x < gridDim.x; ++blockIdx.x) ended = block.run([] { running->work(); });
  running = nullptr;
  return ended ? cudaSuccess : cudaErrorLaunchTimeout;
}

void meet_block() { running->meet_block(); }
std::uint64_t read_lane(std::uint64_t mine, unsigned lane) { return running->read_lane(mine, lane); }

}  // namespace lockstep::cuda_stand_in
