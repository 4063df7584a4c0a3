#include "coordinator/listener.h"

#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_builder.h>

namespace lockstep {
namespace {

// A worker starts its call as soon as it has connected, and keeps it open.
constexpr int kLongestWithoutACallMs = 15'000;

std::shared_ptr<grpc::ServerCredentials> credentials_of(const Tls& tls) {
  if (!tls.enabled()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options{tls.authority.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY};
  options.pem_root_certs = tls.authority;
  options.pem_key_cert_pairs.push_back({tls.key, tls.certificate});
  return grpc::SslServerCredentials(options);
}

}  // namespace

void listen_guardedly(grpc::ServerBuilder& builder, const Address& address, const Tls& tls, int* port) {
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // Or two jobs could share a port in silence.
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, kLongestWithoutACallMs);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kLongestWithoutACallMs);
  builder.SetMaxReceiveMessageSize(kLongestMessageBytes);
  builder.AddListeningPort(address.spelled(), credentials_of(tls), port);
}

}  // namespace lockstep
