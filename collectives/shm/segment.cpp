#include "collectives/shm/segment.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <system_error>

#include "base/text.h"

namespace lockstep::shm {
namespace {

[[noreturn]] void fail(int code, const std::string& what) {
  throw std::system_error{code, std::generic_category(), what};
}

std::int64_t inode_of(const FileDescriptor& file) {
  struct stat status{};
  if (::fstat(file.get(), &status) != 0) fail(errno, "cannot examine shared memory");
  return static_cast<std::int64_t>(status.st_ino);
}

// The owner holds this lock. The kernel drops it with the owner's descriptor and mapping, which peers can detect.
struct flock owner_lock() { return {.l_type = F_WRLCK, .l_whence = SEEK_SET}; }

}  // namespace

Segment::Segment(FileDescriptor file, std::size_t bytes) : file_(std::move(file)) {
  void* const data = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0);
  if (data == MAP_FAILED) fail(errno, text("cannot map ", byte_size(bytes), " of shared memory"));
  mapping_ = {static_cast<std::byte*>(data), Unmap{bytes}};
}

Segment Segment::create(std::size_t bytes) {
  const std::string what = text("cannot make ", byte_size(bytes), " of shared memory");
  // Exceeding the file size limit would raise SIGXFSZ.
  if (rlimit limit{}; ::getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < bytes) {
    fail(EFBIG, text(what, " while `ulimit -f` allows ", byte_size(limit.rlim_cur)));
  }
  // fallocate() would not refuse: it would take pages until the kernel had to kill a process.
  const auto memory = static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES)) * ::sysconf(_SC_PAGESIZE);
  if (bytes > memory) fail(ENOMEM, text(what, " on a host with ", byte_size(memory)));
  FileDescriptor file{::memfd_create("lockstep", MFD_CLOEXEC)};
  struct flock lock = owner_lock();
  if (!file || ::fchmod(file.get(), S_IRUSR | S_IWUSR) != 0 || ::fcntl(file.get(), F_OFD_SETLK, &lock) != 0) {
    fail(errno, what);
  }
  while (::fallocate(file.get(), 0, 0, static_cast<off_t>(bytes)) != 0) {
    if (errno != EINTR) fail(errno, what);
  }
  return {std::move(file), bytes};
}

Segment Segment::open(SegmentAddress address, std::size_t bytes) {
  const std::string path = text("/proc/", address.pid, "/fd/", address.descriptor);
  FileDescriptor file{::open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOCTTY)};
  if (!file) fail(errno, text("cannot open a peer's shared memory at ", path));
  if (inode_of(file) != address.inode) fail(ESTALE, text(path, " is not the peer's shared memory"));
  if (::lseek(file.get(), 0, SEEK_END) != static_cast<off_t>(bytes)) {
    fail(EINVAL, text("a peer's shared memory is not ", byte_size(bytes), " long"));
  }
  return {std::move(file), bytes};
}

SegmentAddress Segment::address() const { return {::getpid(), file_.get(), inode_of(file_)}; }

bool Segment::owner_is_gone() const {
  struct flock lock = owner_lock();
  return ::fcntl(file_.get(), F_OFD_GETLK, &lock) == 0 && lock.l_type == F_UNLCK;
}

void Segment::discard() const { ::madvise(data(), size(), MADV_REMOVE); }

void Segment::Unmap::operator()(std::byte* data) const { ::munmap(data, bytes); }

}  // namespace lockstep::shm
