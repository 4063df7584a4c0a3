// The files are checked here, because gRPC accepts any text and fails later without saying why.
#include "coordinator/tls.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>

#include <array>
#include <memory>

#include "coordinator/small_file.h"

namespace lockstep {
namespace {

constexpr std::size_t kLongestPem = 1 << 20;

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

// The first object in `pem` that `read` accepts; null if there is none.
template <class T, class Reader>
Owned<T> first_in(const std::string& pem, Reader read, void (*release)(T*)) {
  const Owned<BIO> source{BIO_new_mem_buf(pem.data(), static_cast<int>(pem.size())), BIO_free_all};
  const auto no_password = [](char*, int, int, void*) { return -1; };  // Or OpenSSL would prompt at the terminal.
  Owned<T> found{read(source.get(), nullptr, no_password, nullptr), release};
  ERR_clear_error();
  return found;
}

Owned<X509> certificate_in(const std::string& pem) { return first_in(pem, PEM_read_bio_X509, X509_free); }

std::string read_certificates(const std::string& flag, const std::string& path) {
  const std::string what = text(flag, ' ', in_quotes(path));
  std::string pem = read_small_file(path, what, kLongestPem);
  if (certificate_in(pem)) return pem;
  throw InputError{text(what,
                        " holds no certificate in PEM format. If it is in DER, convert it with `openssl x509 "
                        "-inform der`.")};
}

Tls read_files(const std::string& ca, const std::string& cert, const std::string& key) {
  if (cert.empty() != key.empty()) throw InputError{"--tls-cert and --tls-key go together. Give both, or neither."};
  Tls tls;
  if (!ca.empty()) tls.authority = read_certificates("--tls-ca", ca);
  if (cert.empty()) return tls;

  tls.certificate = read_certificates("--tls-cert", cert);
  const Owned<X509> certificate = certificate_in(tls.certificate);
  if (X509_cmp_current_time(X509_get0_notAfter(certificate.get())) < 0) {
    throw InputError{text("--tls-cert ", in_quotes(cert), " has expired. Renew it.")};
  }
  const std::string what = text("--tls-key ", in_quotes(key));
  tls.key = read_small_file(key, what, kLongestPem);
  const Owned<EVP_PKEY> secret = first_in(tls.key, PEM_read_bio_PrivateKey, EVP_PKEY_free);
  if (!secret) {
    throw InputError{text(what,
                          " holds no private key in PEM format, or one that needs a password. `openssl pkey` "
                          "writes it without.")};
  }
  if (X509_check_private_key(certificate.get(), secret.get()) != 1) {
    ERR_clear_error();
    throw InputError{
        text(what, " is not the key of --tls-cert ", in_quotes(cert), ". Give the two that were made together.")};
  }
  return tls;
}

// Returns a host name or address for which the certificate is valid.
std::string name_in(const std::string& certificate) {
  const Owned<X509> mine = certificate_in(certificate);
  const Owned<GENERAL_NAMES> names{
      static_cast<GENERAL_NAMES*>(X509_get_ext_d2i(mine.get(), NID_subject_alt_name, nullptr, nullptr)),
      GENERAL_NAMES_free};
  std::array<char, 256> spelled{};
  for (int index = 0; index < sk_GENERAL_NAME_num(names.get()); ++index) {
    const GENERAL_NAME& name = *sk_GENERAL_NAME_value(names.get(), index);
    if (name.type != GEN_DNS && name.type != GEN_IPADD) continue;
    const ASN1_STRING* const value = name.type == GEN_DNS ? name.d.dNSName : name.d.iPAddress;
    std::string bytes{reinterpret_cast<const char*>(ASN1_STRING_get0_data(value)),
                      static_cast<std::size_t>(ASN1_STRING_length(value))};
    if (name.type == GEN_DNS) return bytes.starts_with('*') ? bytes.replace(0, 1, "coordinator") : bytes;
    if (bytes.size() != sizeof(in_addr) && bytes.size() != sizeof(in6_addr)) continue;
    ::inet_ntop(bytes.size() == sizeof(in_addr) ? AF_INET : AF_INET6, bytes.data(), spelled.data(), spelled.size());
    return spelled.data();
  }
  X509_NAME_get_text_by_NID(X509_get_subject_name(mine.get()), NID_commonName, spelled.data(), spelled.size());
  return spelled.data();
}

}  // namespace

Tls Tls::for_coordinator(const std::string& ca, const std::string& cert, const std::string& key) {
  if (!ca.empty() && cert.empty() && key.empty()) {
    throw InputError{"a coordinator needs --tls-cert and --tls-key for TLS. Give those too, or leave out --tls-ca."};
  }
  return read_files(ca, cert, key);
}

Tls Tls::for_worker(const std::string& ca, const std::string& cert, const std::string& key) {
  if (ca.empty() && !(cert.empty() && key.empty())) {
    throw InputError{"a worker needs --tls-ca for TLS. Give the certificate that signed the coordinator's."};
  }
  return read_files(ca, cert, key);
}

Tls Tls::among_workers(const std::string& ca, const std::string& cert, const std::string& key) {
  if (!ca.empty() && cert.empty() && key.empty()) {
    throw InputError{"rank 0 hosts the coordinator, so for TLS all workers need --tls-cert and --tls-key as well."};
  }
  Tls tls = for_worker(ca, cert, key);
  if (tls.enabled()) tls.expected_name = name_in(tls.certificate);
  return tls;
}

}  // namespace lockstep
