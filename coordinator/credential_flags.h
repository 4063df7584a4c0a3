#pragma once

#include <CLI/CLI.hpp>
#include <string>

namespace lockstep {

// The flags by which a program names its token and TLS files. `files` has the fields that a worker's Settings have.
template <class Files>
void add_credential_flags(CLI::App& app, Files& files) {
  const auto add = [&](const char* flag, std::string& path, const char* help) {
    app.add_option(flag, path, help)->type_name("FILE");
  };
  add("--token-file", files.token_file, "The job's secret, in place of LOCKSTEP_TOKEN");
  add("--tls-ca", files.tls_ca, "Accept only a certificate that this one has signed from the other end");
  add("--tls-cert", files.tls_cert, "This end's certificate for TLS");
  add("--tls-key", files.tls_key, "Its private key");
}

struct CredentialFiles {
  std::string token_file;
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;
};

}  // namespace lockstep
