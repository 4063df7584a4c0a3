#include "worker/launch/store_address.h"

#include <charconv>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"

namespace lockstep {
namespace {

// Below Linux's ephemeral ports, and below PyTorch's usual 29500.
constexpr std::uint64_t kFirstSlurmPort = 20'000;
constexpr std::uint64_t kSlurmPorts = 9'000;

// "r[0-3]n[008-011,020],login" begins with "r0n008".
std::string first_host(std::string_view hosts) {
  std::string host;
  for (std::size_t at = 0; at < hosts.size() && hosts[at] != ','; ++at) {
    if (hosts[at] != '[') {
      host += hosts[at];
      continue;
    }
    host += hosts.substr(at + 1, hosts.find_first_of(",-]", at) - at - 1);
    at = hosts.find(']', at);
    if (at == std::string_view::npos) {
      throw InputError{text("SLURM_STEP_NODELIST is ", in_quotes(hosts), ", which lacks a closing bracket")};
    }
  }
  return host;
}

std::uint16_t read_port(std::string_view variable, std::string_view spelled) {
  std::uint16_t port = 0;
  const auto [end, error] = std::from_chars(spelled.begin(), spelled.end(), port);
  if (error != std::errc{} || end != spelled.end() || port == 0) {
    throw InputError{text(variable, " is ", in_quotes(spelled), " where a number from 1 to 65535 belongs")};
  }
  return port;
}

std::uint16_t port_for_step(std::string_view step) {
  std::uint64_t hash = 0;
  for (const char letter : step) hash = derive_seed(hash, static_cast<unsigned char>(letter));
  return static_cast<std::uint16_t>(kFirstSlurmPort + (hash % kSlurmPorts));
}

}  // namespace

std::optional<StoreAddress> find_store_address(const Environment& environment) {
  const auto variable = [&](std::string_view name) { return variable_in(environment, name); };
  const auto or_train_jobs = [&](const std::string& name) { return variable(name).empty() ? "PET_" + name : name; };
  StoreAddress address{.host = variable(or_train_jobs("MASTER_ADDR")),
                       .served_by_launcher = variable("TORCHELASTIC_USE_AGENT_STORE") == "True"};
  if (const std::string port = or_train_jobs("MASTER_PORT"); !variable(port).empty()) {
    address.port = read_port(port, variable(port));
  }

  // Slurm's defaults do not apply if srun has started torchrun, whose ranks may span several steps.
  if (environment.contains("SLURM_STEP_ID") && !environment.contains("TORCHELASTIC_RESTART_COUNT")) {
    address.job = text(variable("SLURM_JOB_ID"), ".", variable("SLURM_STEP_ID"));
    if (address.host.empty()) address.host = first_host(variable("SLURM_STEP_NODELIST"));
    if (address.port == 0) address.port = port_for_step(address.job);
  }
  if (address.host.empty() || address.port == 0) return std::nullopt;
  return address;
}

}  // namespace lockstep
