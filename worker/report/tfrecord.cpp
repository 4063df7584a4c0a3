#include "worker/report/tfrecord.h"

#include <array>
#include <bit>
#include <boost/crc.hpp>
#include <cstring>

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little);

using Length = std::uint64_t;
using Crc32c = boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true>;

template <class Number>
std::string bytes_of(Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof(Number)>>(number);
  return {bytes.begin(), bytes.end()};
}

std::string checksum_of(std::string_view bytes) {
  constexpr std::uint32_t kMask = 0xa282ead8;
  Crc32c crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes_of(std::rotr(static_cast<std::uint32_t>(crc.checksum()), 15) + kMask);
}

std::optional<std::string> read_checked(std::istream& file, Length length) {
  std::string bytes(length, '\0');
  std::string checksum(sizeof(std::uint32_t), '\0');
  file.read(bytes.data(), std::ssize(bytes)).read(checksum.data(), std::ssize(checksum));
  if (!file || checksum != checksum_of(bytes)) return std::nullopt;
  return bytes;
}

}  // namespace

std::string framed_record(std::string_view bytes) {
  const std::string length = bytes_of(Length{bytes.size()});
  return (length + checksum_of(length)).append(bytes).append(checksum_of(bytes));
}

std::optional<std::string> read_record(std::istream& file) {
  constexpr Length kMaxLength = 1 << 30;
  const std::optional<std::string> head = read_checked(file, sizeof(Length));
  if (!head) return std::nullopt;
  Length length = 0;
  std::memcpy(&length, head->data(), sizeof(length));
  return length <= kMaxLength ? read_checked(file, length) : std::nullopt;
}

}  // namespace lockstep
