// What sysfs says about the PCI path from a GPU to its peers. Paths are under `root`.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <string_view>

namespace lockstep::doctor {

std::string first_word_of(const std::filesystem::path& file);  // Empty if it cannot be read.

int count_nvidia_cards(const std::filesystem::path& root);  // Counts on the bus, so it needs no driver.

struct Bridges {
  std::set<std::string> with_acs;  // Those that send peer-to-peer traffic by way of the CPU.
  bool all_read = true;            // Only root may read that far into a device's configuration.
};

void examine_bridges_above(const std::filesystem::path& root, std::string_view card_bus_id, Bridges& bridges);

bool iommu_translates_for(const std::filesystem::path& root, std::string_view card_bus_id);

}  // namespace lockstep::doctor
