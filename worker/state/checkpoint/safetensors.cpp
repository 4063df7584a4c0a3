#include "worker/state/checkpoint/safetensors.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>

#include "base/error.h"
#include "base/file_descriptor.h"
#include "base/text.h"
#include "worker/files/folder.h"
#include "worker/state/checkpoint/safetensors_header.h"

namespace lockstep {
namespace {

class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path) {
    const auto require = [&](bool succeeded) {
      if (succeeded) return;
      const std::string cause = std::generic_category().message(errno);
      throw InputError{text("cannot read ", named(path), ": ", cause)};
    };
    const FileDescriptor file{::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    struct stat status{};
    require(file && ::fstat(file.get(), &status) == 0);
    if (!S_ISREG(status.st_mode)) throw InputError{text(named(path), " is not a file; name a .safetensors file")};
    size_ = static_cast<std::size_t>(status.st_size);
    if (size_ == 0) return;
    start_ = ::mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, file.get(), 0);
    require(start_ != MAP_FAILED);
  }
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() {
    if (size_ > 0) ::munmap(start_, size_);
  }

  [[nodiscard]] Bytes bytes() const { return {static_cast<const std::byte*>(start_), size_}; }
  void release_pages() const { ::madvise(start_, size_, MADV_DONTNEED); }

 private:
  void* start_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace

void write_safetensors(const std::filesystem::path& path, std::span<const TensorBytes> tensors,
                       const Metadata& metadata) {
  const SafetensorsLayout layout = lay_out_safetensors(tensors, metadata);
  write_atomically(path, layout.size, [&](const ByteSink& sink) { layout.write_to(sink); });
}

struct SafetensorsFile::State {
  explicit State(const std::filesystem::path& path) : mapping(path) {}

  MappedFile mapping;
  SafetensorsContents contents;
  std::vector<SafetensorsFile> others;
};

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : state_(std::make_unique<State>(path)) {
  try {
    state_->contents = parse_safetensors(state_->mapping.bytes());
  } catch (const InputError& fault) {
    throw InputError{text(named(path), " is not a whole safetensors file: ", fault.what())};
  }
}

SafetensorsFile::SafetensorsFile(SafetensorsFile&& from) noexcept = default;
SafetensorsFile& SafetensorsFile::operator=(SafetensorsFile&& from) noexcept = default;
SafetensorsFile::~SafetensorsFile() = default;

std::span<const TensorBytes> SafetensorsFile::tensors() const { return state_->contents.tensors; }

const TensorBytes* find_tensor(std::span<const TensorBytes> sorted, const std::string& name) {
  const auto found = std::ranges::lower_bound(sorted, name, {}, &TensorBytes::name);
  return found != sorted.end() && found->name == name ? &*found : nullptr;
}

void SafetensorsFile::release_pages() const { state_->mapping.release_pages(); }

void SafetensorsFile::add_missing_from(SafetensorsFile other) {
  std::vector<TensorBytes> all;
  std::ranges::set_union(tensors(), other.tensors(), std::back_inserter(all), {}, &TensorBytes::name,
                         &TensorBytes::name);
  state_->contents.tensors = std::move(all);
  state_->others.push_back(std::move(other));
}

const Metadata& SafetensorsFile::metadata() const { return state_->contents.metadata; }

std::string_view SafetensorsFile::header() const { return state_->contents.header; }

}  // namespace lockstep
