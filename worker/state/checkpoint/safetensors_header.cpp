#include "worker/state/checkpoint/safetensors_header.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

using Json = nlohmann::json;

static_assert(std::endian::native == std::endian::little,
              "safetensors is little-endian, and tensors go out as they lie");

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::uint64_t kLongestHeader = 32 << 20;
constexpr const char* kMetadataKey = "__metadata__";

// Zero for a type that we do not know.
std::uint64_t element_size(std::string_view dtype) {
  constexpr std::array<std::pair<std::string_view, int>, 16> kSizes{{{"BOOL", 1},
                                                                     {"U8", 1},
                                                                     {"I8", 1},
                                                                     {"F8_E4M3", 1},
                                                                     {"F8_E5M2", 1},
                                                                     {"U16", 2},
                                                                     {"I16", 2},
                                                                     {"F16", 2},
                                                                     {"BF16", 2},
                                                                     {"U32", 4},
                                                                     {"I32", 4},
                                                                     {"F32", 4},
                                                                     {"U64", 8},
                                                                     {"I64", 8},
                                                                     {"F64", 8},
                                                                     {"C64", 8}}};
  for (const auto& [name, size] : kSizes) {
    if (name == dtype) return size;
  }
  return 0;
}

std::optional<std::uint64_t> size_by_shape(const TensorBytes& tensor) {
  std::uint64_t size = element_size(tensor.dtype);
  if (size == 0) return std::nullopt;
  for (const std::int64_t extent : tensor.shape) {
    if (extent < 0 || __builtin_mul_overflow(size, extent, &size)) return std::nullopt;
  }
  return size;
}

bool bytes_fit_shape(const TensorBytes& tensor) {
  return tensor.stream ? size_by_shape(tensor).has_value() : size_by_shape(tensor) == tensor.bytes.size();
}

// The depth is checked before parsing, since each level of nesting costs the parser a hundred times its bytes.
bool nests_too_deep(std::string_view json) {
  constexpr int kDeepest = 8;
  int depth = 0;
  bool in_string = false;
  for (std::size_t i = 0; i < json.size() && depth <= kDeepest; ++i) {
    if (json[i] == '"') in_string = !in_string;
    if (in_string && json[i] == '\\') {
      ++i;
    } else if (!in_string) {
      depth += (json[i] == '[' || json[i] == '{' ? 1 : 0) - (json[i] == ']' || json[i] == '}' ? 1 : 0);
    }
  }
  return depth > kDeepest;
}

std::string_view header_of(std::span<const std::byte> file) {
  const std::string_view bytes{reinterpret_cast<const char*>(file.data()), file.size()};
  if (bytes.empty()) throw InputError{"it is empty"};
  if (bytes.starts_with("PK\3\4") && !bytes.substr(4).starts_with(std::string_view{"\0\0\0\0{", 5})) {
    throw InputError{"it is a zip file, as torch.save writes; save it with safetensors.torch.save_file"};
  }
  if (bytes.size() <= kLengthBytes) throw InputError{"it is cut short within its header"};
  std::uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  if (length > kLongestHeader) throw InputError{"it does not start with the length of a header"};
  if (length > bytes.size() - kLengthBytes) throw InputError{"it is cut short within its header"};
  return bytes.substr(0, kLengthBytes + length);
}

std::optional<std::vector<std::int64_t>> counts_at(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<std::int64_t> counts;
  for (const Json& count : *list) {
    if (!count.is_number_unsigned() || count.get<std::int64_t>() < 0) return std::nullopt;
    counts.push_back(count.get<std::int64_t>());
  }
  return counts;
}

TensorBytes parse_tensor(const std::string& name, const Json& entry, std::span<const std::byte> data) {
  const auto fault = [&](const std::string& what) { return InputError{text("tensor ", in_quotes(name), " ", what)}; };
  const auto dtype = entry.find("dtype");
  auto shape = counts_at(entry, "shape");
  const auto offsets = counts_at(entry, "data_offsets");
  if (dtype == entry.end() || !dtype->is_string()) throw fault("has no type");
  if (!shape) throw fault("has no valid shape");
  if (!offsets || offsets->size() != 2 || offsets->front() > offsets->back()) throw fault("has no valid offsets");
  const auto begin = static_cast<std::size_t>(offsets->front());
  const auto end = static_cast<std::size_t>(offsets->back());
  if (end > data.size()) throw InputError{text("it is cut short: tensor ", in_quotes(name), " ends past its end")};

  TensorBytes tensor{name, dtype->get<std::string>(), std::move(*shape), data.subspan(begin, end - begin)};
  if (element_size(tensor.dtype) == 0) throw fault("has the unknown type " + in_quotes(tensor.dtype));
  if (!bytes_fit_shape(tensor)) throw fault("has a shape that does not fit its bytes");
  return tensor;
}

Metadata parse_metadata(const Json& entry) {
  Metadata metadata;
  if (!entry.is_object() && !entry.is_null()) throw InputError{"its metadata is not a map"};
  for (const auto& [key, value] : entry.items()) {
    if (!value.is_string()) throw InputError{text("its metadata ", in_quotes(key), " is not text")};
    metadata[key] = value.get<std::string>();
  }
  return metadata;
}

void require_every_byte_used_once(const std::vector<TensorBytes>& tensors, std::span<const std::byte> data) {
  std::vector<std::pair<const std::byte*, std::size_t>> ranges;
  ranges.reserve(tensors.size());
  for (const TensorBytes& tensor : tensors) ranges.emplace_back(tensor.bytes.data(), tensor.bytes.size());
  std::ranges::sort(ranges);
  const std::byte* expected = data.data();
  for (const auto& [start, size] : ranges) {
    if (start != expected) throw InputError{"its tensors overlap or leave gaps"};
    expected += size;
  }
  if (expected != data.data() + data.size()) throw InputError{"it has bytes after its last tensor"};
}

}  // namespace

SafetensorsLayout lay_out_safetensors(std::span<const TensorBytes> tensors, const Metadata& metadata) {
  // Widest elements first, after a header padded to eight bytes: so every tensor is aligned in a mapped file.
  std::map<std::pair<std::int64_t, std::string_view>, const TensorBytes*> ordered;
  Json json = Json::object();
  for (const TensorBytes& tensor : tensors) {
    if (tensor.name == kMetadataKey || json.contains(tensor.name) || !bytes_fit_shape(tensor)) {
      throw std::invalid_argument{text("tensor ", in_quotes(tensor.name),
                                       " has a name that is taken, or bytes that do not fit its type and shape")};
    }
    json[tensor.name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}};
    ordered[{-static_cast<std::int64_t>(element_size(tensor.dtype)), tensor.name}] = &tensor;
  }
  if (!metadata.empty()) json[kMetadataKey] = metadata;

  SafetensorsLayout layout;
  std::uint64_t offset = 0;
  for (const auto& [order, tensor] : ordered) {
    const std::uint64_t end = offset + size_by_shape(*tensor).value_or(0);
    json[tensor->name]["data_offsets"] = {std::exchange(offset, end), end};
    layout.tensors.push_back(tensor);
  }
  std::string body = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  body.resize((body.size() + kLengthBytes - 1) / kLengthBytes * kLengthBytes, ' ');
  const std::uint64_t length = body.size();
  if (length > kLongestHeader)
    throw std::invalid_argument{text("a safetensors header of ", byte_size(length), " is too long")};
  layout.header = std::string{reinterpret_cast<const char*>(&length), kLengthBytes} + body;
  layout.size = layout.header.size() + offset;
  return layout;
}

void SafetensorsLayout::write_to(const ByteSink& sink) const {
  sink(std::as_bytes(std::span{header}));
  for (const TensorBytes* tensor : tensors) tensor->stream ? tensor->stream(sink) : sink(tensor->bytes);
}

SafetensorsContents parse_safetensors(std::span<const std::byte> file) {
  SafetensorsContents contents{.header = header_of(file)};
  const std::string_view body = contents.header.substr(kLengthBytes);
  const Json json = nests_too_deep(body) ? Json{} : Json::parse(body, nullptr, /*allow_exceptions=*/false);
  if (!json.is_object()) throw InputError{"its header is not a JSON map of tensors"};

  const std::span<const std::byte> data = file.subspan(contents.header.size());
  for (const auto& [name, entry] : json.items()) {
    if (name == kMetadataKey) {
      contents.metadata = parse_metadata(entry);
    } else {
      contents.tensors.push_back(parse_tensor(name, entry, data));
    }
  }
  require_every_byte_used_once(contents.tensors, data);
  return contents;
}

}  // namespace lockstep
