#include "worker/compute/host_memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/util/Exception.h>
#include <malloc.h>
#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <limits>

#include "base/text.h"

namespace lockstep {
namespace {

constexpr std::size_t kAlignment = 64;
constexpr std::uintptr_t kHugePage = 2 << 20;
constexpr std::uint8_t kPriority = 1;

// Only tiny tensors may use the last bytes of the limit, so that the end of a step cannot fail for lack of a few bytes.
constexpr std::int64_t kSmallBytes = 256;
constexpr std::int64_t kReservedForSmall = 16 << 10;

// By default glibc hands large blocks back to the kernel, and each step then faults its activations in anew.
void keep_freed_memory() {
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);
  mallopt(M_TOP_PAD, 16 << 20);
}

// Random rows of a large table would otherwise miss the TLB every time. Only a hint, so failure is fine.
void prefer_huge_pages(std::byte* data, std::size_t bytes) {
  const std::size_t skipped = -reinterpret_cast<std::uintptr_t>(data) % kHugePage;
  if (bytes >= skipped + kHugePage) madvise(data + skipped, (bytes - skipped) / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace

class HostMemory::CountingAllocator final : public c10::Allocator {
 public:
  // Never destroyed: LibTorch's caches free tensors as late as the process's exit.
  static CountingAllocator& instance() {
    static auto* const allocator = new CountingAllocator;
    return *allocator;
  }

  c10::DataPtr allocate(std::size_t bytes) override {
    std::byte* const data = bytes == 0 ? nullptr : take(bytes);
    return {data, data, &deallocate, c10::Device{c10::DeviceType::CPU}};
  }

  [[nodiscard]] c10::DeleterFnPtr raw_deleter() const override { return &deallocate; }
  void copy_data(void* to, const void* from, std::size_t bytes) const override { default_copy_data(to, from, bytes); }

  void note_peak(std::int64_t total) {
    for (std::int64_t known = peak; total > known && !peak.compare_exchange_weak(known, total);) {
    }
  }

  std::atomic<std::int64_t> limit{0};
  std::atomic<std::int64_t> in_use{0};
  std::atomic<std::int64_t> peak{0};
  std::atomic<bool> release_is_due{false};

 private:
  // Lies just before a tensor's data. LibTorch does not pass the size to the deleter.
  struct Header {
    void* block;
    std::int64_t size;
  };

  // Aligns by hand: posix_memalign cannot reuse a freed block of the same size, so the heap would grow by half.
  std::byte* take(std::size_t bytes) {
    const auto size = static_cast<std::int64_t>(bytes);
    const std::int64_t most = limit - (size > kSmallBytes ? kReservedForSmall : 0);
    std::int64_t before = in_use;
    do {
      if (size > most - before) {
        release_is_due.wait(true);
        before = in_use;
        if (size > most - before) refuse(size, before);
      }
    } while (!in_use.compare_exchange_weak(before, before + size));
    auto* const block = static_cast<std::byte*>(std::malloc(sizeof(Header) + kAlignment + bytes));
    if (block == nullptr) refuse(size, in_use -= size);
    note_peak(before + size);
    std::byte* data = block + sizeof(Header);
    data += -reinterpret_cast<std::uintptr_t>(data) % kAlignment;
    new (data - sizeof(Header)) Header{block, size};
    prefer_huge_pages(data, bytes);
    return data;
  }

  [[noreturn]] static void refuse(std::int64_t wanted, std::int64_t used) {
    C10_THROW_ERROR(OutOfMemoryError, text("out of memory: ", byte_size(wanted), " more were needed, with ",
                                           byte_size(used), " of tensors in use"));
  }

  static void deallocate(void* data) {
    if (data == nullptr) return;
    const Header header = static_cast<Header*>(data)[-1];
    instance().in_use -= header.size;
    std::free(header.block);
  }
};

HostMemory::HostMemory(std::uint64_t limit)
    : allocator_(CountingAllocator::instance()), replaced_(c10::GetCPUAllocator()) {
  TORCH_CHECK(replaced_ != &allocator_, "a process has one HostMemory at a time");
  allocator_.limit = limit == 0 ? std::numeric_limits<std::int64_t>::max() : static_cast<std::int64_t>(limit);
  allocator_.peak = allocator_.in_use.load();
  keep_freed_memory();
  c10::SetCPUAllocator(&allocator_, kPriority);
}

HostMemory::~HostMemory() {
  c10::SetCPUAllocator(replaced_, kPriority);
  allocator_.limit = std::numeric_limits<std::int64_t>::max();
}

void HostMemory::charge(std::int64_t bytes) { allocator_.note_peak(allocator_.in_use += bytes); }

void HostMemory::expect_release(bool soon) {
  allocator_.release_is_due = soon;
  allocator_.release_is_due.notify_all();
}

MemoryUse HostMemory::use() const { return {.now = allocator_.in_use, .peak = allocator_.peak}; }

}  // namespace lockstep
