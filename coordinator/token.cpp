#include "coordinator/token.h"

#include <openssl/hmac.h>

#include <array>
#include <filesystem>

#include "coordinator/small_file.h"

namespace lockstep {
namespace {

constexpr std::size_t kLongestToken = 1024;  // gRPC limits a call's metadata.

std::string trimmed(std::string_view token) {
  constexpr std::string_view kSpace = " \t\r\n";
  token.remove_prefix(std::min(token.find_first_not_of(kSpace), token.size()));
  return std::string{token.substr(0, token.find_last_not_of(kSpace) + 1)};
}

}  // namespace

std::string read_token(std::string_view variable, const std::string& file, Log& log) {
  if (file.empty() && variable.size() > kLongestToken) {
    throw InputError{text(kTokenVariable, " is longer than ", byte_size(kLongestToken), ". Use a shorter secret.")};
  }
  if (file.empty()) return trimmed(variable);

  // The name of a missing file is not printed, as the user may have passed the token itself.
  namespace fs = std::filesystem;
  std::error_code unknown;
  const fs::file_status status = fs::status(file, unknown);
  const std::string what = exists(status) ? "--token-file " + in_quotes(file) : "the file that --token-file names";
  std::string token = trimmed(read_small_file(file, what, kLongestToken));
  if (token.empty()) throw InputError{text(what, " is empty. Fill it with the output of `openssl rand -hex 16`.")};
  if (token.starts_with("\xff\xfe") || token.starts_with("\xfe\xff")) {
    throw InputError{text(what, " is in UTF-16. Save it as UTF-8.")};
  }
  if (is_regular_file(status) && (status.permissions() & fs::perms::others_read) != fs::perms::none) {
    log.warn(text("every user of this host may read ", what, ". Protect it with chmod 600."));
  }
  return token;
}

std::string derive_key(std::string_view token, std::string_view nonce) {
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned length = 0;
  if (::HMAC(EVP_sha256(), nonce.data(), static_cast<int>(nonce.size()),
             reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data(), &length) == nullptr) {
    throw std::runtime_error{"OpenSSL cannot derive the key of the data connections."};
  }
  return {digest.begin(), digest.begin() + length};
}

}  // namespace lockstep
