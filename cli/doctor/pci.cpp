#include "cli/doctor/pci.h"

#include <array>
#include <cstdint>
#include <fstream>
#include <optional>

#include "worker/hardware/cores.h"

namespace lockstep::doctor {
namespace {

namespace fs = std::filesystem;

// PCI Express keeps a linked list of capabilities from byte 256 on. None if this user cannot read that far.
std::optional<bool> acs_is_on(const fs::path& device) {
  constexpr std::size_t kFirst = 0x100;
  constexpr unsigned kAcs = 0x000d;
  constexpr std::size_t kControl = 6;
  constexpr unsigned kSourceValidationOrRedirect = 0b1101;  // lspci's SrcValid, ReqRedir and CmpltRedir.

  std::array<unsigned char, 4096> config{};
  std::ifstream file{device / "config", std::ios::binary};
  file.read(reinterpret_cast<char*>(config.data()), config.size());
  if (static_cast<std::size_t>(file.gcount()) < kFirst) return std::nullopt;
  const auto half_word = [&](std::size_t at) { return static_cast<unsigned>(config[at] | config[at + 1] << 8); };
  std::size_t at = kFirst;
  for (std::size_t seen = 0; at >= kFirst && at + kControl + 2 <= config.size() && seen < config.size() / 4; ++seen) {
    if (half_word(at) == kAcs) return (half_word(at + kControl) & kSourceValidationOrRedirect) != 0;
    at = half_word(at + 2) >> 4 & ~3U;
  }
  return false;
}

}  // namespace

std::string first_word_of(const fs::path& file) {
  std::string word;
  std::ifstream{file} >> word;
  return word;
}

int count_nvidia_cards(const fs::path& root) {
  int cards = 0;
  std::error_code none;
  for (const fs::directory_entry& entry : fs::directory_iterator{root / "sys/bus/pci/devices", none}) {
    const fs::path& device = entry.path();
    if (first_word_of(device / "vendor") == "0x10de" && first_word_of(device / "class").starts_with("0x03")) ++cards;
  }
  return cards;
}

void examine_bridges_above(const fs::path& root, std::string_view card_bus_id, Bridges& bridges) {
  std::error_code none;
  for (fs::path bridge = fs::canonical(pci_device_folder(root, card_bus_id), none).parent_path();
       !none && exists(bridge / "config", none); bridge = bridge.parent_path()) {
    const std::optional<bool> on = acs_is_on(bridge);
    if (!on) bridges.all_read = false;
    if (on.value_or(false)) bridges.with_acs.insert(bridge.filename());
  }
}

// "identity" is pass-through, and without an IOMMU there is no group.
bool iommu_translates_for(const fs::path& root, std::string_view card_bus_id) {
  return first_word_of(pci_device_folder(root, card_bus_id) / "iommu_group/type").starts_with("DMA");
}

}  // namespace lockstep::doctor
