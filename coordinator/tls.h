#pragma once

#include <string>

namespace lockstep {

// What one end of the coordinator's calls needs for TLS, as PEM text. All empty is no TLS.
struct Tls {
  std::string authority;  // Whom to trust. A coordinator that has it asks workers for certificates too.
  std::string certificate;
  std::string key;
  std::string expected_name;  // Of the coordinator's certificate, if that is not the host which is dialled.

  // These read the files of --tls-ca, --tls-cert and --tls-key, any of which may be empty. They throw InputError.
  static Tls for_coordinator(const std::string& ca, const std::string& cert, const std::string& key);
  static Tls for_worker(const std::string& ca, const std::string& cert, const std::string& key);
  // For workers whose rank 0 hosts the coordinator. They reach it at any of its addresses, so each expects the name in
  // its own certificate.
  static Tls among_workers(const std::string& ca, const std::string& cert, const std::string& key);

  [[nodiscard]] bool enabled() const { return !authority.empty() || !certificate.empty(); }
};

}  // namespace lockstep
