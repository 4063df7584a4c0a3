#pragma once

#include <string>

namespace lockstep {

// The PEM text that a coordinator or a worker needs for TLS. If all is empty, TLS is off.
struct Tls {
  std::string authority;  // The CA to trust. A coordinator that has one asks workers for certificates too.
  std::string certificate;
  std::string key;
  std::string expected_name;  // The name in the coordinator's certificate, if it is not the dialled host.

  // These read the files of --tls-ca, --tls-cert and --tls-key, any of which may be empty. They throw InputError.
  static Tls for_coordinator(const std::string& ca, const std::string& cert, const std::string& key);
  static Tls for_worker(const std::string& ca, const std::string& cert, const std::string& key);
  // For workers whose rank 0 hosts the coordinator. They reach it at any of its addresses, so each expects the name in
  // its own certificate.
  static Tls among_workers(const std::string& ca, const std::string& cert, const std::string& key);

  [[nodiscard]] bool enabled() const { return !authority.empty() || !certificate.empty(); }
};

}  // namespace lockstep
