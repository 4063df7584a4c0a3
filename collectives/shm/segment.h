// Memory that processes of one user share. A segment has no name in any file system: peers open it through its owner's
// /proc entry, and the kernel frees it when the last of them ends, however that happens. So the size of /dev/shm does
// not matter either.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/file_descriptor.h"

namespace lockstep::shm {

// How a peer finds a segment while its owner keeps the descriptor open.
struct SegmentAddress {
  std::int64_t pid = 0;
  std::int64_t descriptor = 0;
  std::int64_t inode = 0;
};

class Segment {
 public:
  Segment() = default;
  Segment(FileDescriptor file, std::size_t bytes);  // Maps one whose descriptor has been passed here.

  // create() zeroes and reserves every page, so that a shortage is an error here and never a bus error later. Both
  // throw std::system_error.
  static Segment create(std::size_t bytes);
  static Segment open(SegmentAddress address, std::size_t bytes);

  [[nodiscard]] std::byte* data() const { return mapping_.get(); }
  [[nodiscard]] std::size_t size() const { return mapping_.get_deleter().bytes; }

  // These three need the descriptor.
  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] SegmentAddress address() const;
  [[nodiscard]] bool owner_is_gone() const;  // The owner has exited, or destroyed the segment.
  void close_descriptor() { file_ = {}; }

  // Gives the pages back at once, although peers still map them.
  void discard() const;

 private:
  struct Unmap {
    std::size_t bytes;
    void operator()(std::byte* data) const;
  };

  FileDescriptor file_;
  std::unique_ptr<std::byte, Unmap> mapping_{nullptr, Unmap{0}};
};

}  // namespace lockstep::shm
