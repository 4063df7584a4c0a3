#include "base/text.h"
#include "cli/doctor/host.h"
#include "cli/doctor/pci.h"

namespace lockstep::doctor {
namespace {

using enum Level;

Finding without_cards(const Host& host) {
  const int on_the_bus = count_nvidia_cards(host.root);
  const std::string why = host.cuda_error.empty() ? "" : text(" (", host.cuda_error, ")");
  if (on_the_bus == 0) return {"GPUs", text("None is visible", why, ", so jobs train on the CPU.")};
  return {"GPUs", text("The host has ", counted(on_the_bus, "NVIDIA card"), ", but none is visible", why, "."),
          kWarning,
          host.built_with_cuda ? "Check nvidia-smi and CUDA_VISIBLE_DEVICES. In Docker pass --gpus all; under Slurm, "
                                 "--gpus-per-node. The driver must be as new as this build's CUDA."
                               : "Build Lockstep against a torch that has CUDA."};
}

Finding peer_access(const Host& host) {
  std::vector<std::string> pairs;
  for (int from = 0; from < std::ssize(host.cards); ++from) {
    for (const int to : host.cards[from].without_peer_access) pairs.push_back(text(from, " to ", to));
  }
  if (pairs.empty()) return {"peer access", "Every GPU can reach every other's memory."};
  const std::size_t all = host.cards.size() * (host.cards.size() - 1);
  return {"peer access",
          pairs.size() == all ? "There is none between any GPUs." : text("There is none from GPU ", joined(pairs), "."),
          kWarning,
          "NCCL goes through host memory there, which is slower. `nvidia-smi topo -m` shows which cards share a switch "
          "or NVLink; choose those with CUDA_VISIBLE_DEVICES."};
}

Finding acs(const Host& host) {
  Bridges bridges;
  for (const Card& card : host.cards) examine_bridges_above(host.root, card.info.pci_bus_id, bridges);
  if (!bridges.with_acs.empty()) {
    return {
        "ACS", text("It is on in the bridges ", joined(bridges.with_acs), ", which can slow or hang peer-to-peer."),
        kWarning,
        "Turn ACS off in the BIOS, or as root with `setpci -s BRIDGE ECAP_ACS+0x6.w=0000` after each boot. A virtual "
        "machine cannot; there, set NCCL_P2P_DISABLE=1 if the start-up test falls back."};
  }
  if (bridges.all_read) return {"ACS", "It is off in all bridges above the GPUs that this system shows."};
  return {"ACS", "This user cannot read whether it is on.", kWarning,
          "Run this as root, or look for SrcValid+ in `sudo lspci -vvv`."};
}

Finding iommu(const Host& host) {
  std::vector<int> translated;
  for (int card = 0; card < std::ssize(host.cards); ++card) {
    if (iommu_translates_for(host.root, host.cards[card].info.pci_bus_id)) translated.push_back(card);
  }
  if (translated.empty()) return {"IOMMU", "There is no sign that it translates for the GPUs."};
  return {"IOMMU", text("It translates for GPU ", joined(translated), ", which can hang or corrupt peer-to-peer."),
          kWarning, "Boot with iommu=pt, or turn the IOMMU (VT-d, AMD-Vi) off in the BIOS."};
}

}  // namespace

Findings examine_gpus(const Host& host) {
  if (host.cards.empty()) return {without_cards(host)};
  Findings findings;
  for (int index = 0; index < std::ssize(host.cards); ++index) {
    const auto& [info, unsupported, without_peer_access] = host.cards[index];
    findings.push_back(unsupported.empty()
                           ? Finding{"GPUs", text("GPU ", index, " is ", info.name, " at ", info.pci_bus_id,
                                                  ", of capability ", info.major, '.', info.minor, '.')}
                           : from_message("GPUs", kProblem, unsupported));
  }
  if (host.cards.size() > 1) findings.push_back(peer_access(host));
  // Count the GPUs on the bus too, as a launcher may show each rank only one of several.
  if (host.cards.size() > 1 || count_nvidia_cards(host.root) > 1)
    findings.insert(findings.end(), {acs(host), iommu(host)});

  if (const auto blocking = host.environment.find("NCCL_COMM_BLOCKING");
      blocking != host.environment.end() && blocking->second != "0") {
    findings.push_back({"NCCL", "NCCL_COMM_BLOCKING is set, so a lost peer can hang a job.", kWarning, "Unset it."});
  }
  constexpr std::uint64_t kEnoughLocked = std::uint64_t{1} << 30;
  if (host.most_locked_bytes < kEnoughLocked && std::filesystem::exists(host.root / "sys/class/infiniband")) {
    findings.push_back({"limits",
                        text("A process may lock only ", byte_size(host.most_locked_bytes), ", too little for RDMA."),
                        kWarning, "Run `ulimit -l unlimited`; in Docker pass --ulimit memlock=-1."});
  }
  return findings;
}

}  // namespace lockstep::doctor
