// Which GPUs a build can run on. It calls no CUDA function, so it is tested without one.
#include <charconv>
#include <sstream>

#include "base/error.h"
#include "base/text.h"
#include "kernels/cuda/cuda_device.h"

namespace lockstep {
namespace {

// Machine code serves its own and later minor versions of one major version. PTX serves all later GPUs.
bool runs(const GpuInfo& gpu, std::string_view architecture) {
  int built = 0;
  const auto [rest, error] = std::from_chars(architecture.data(), architecture.data() + architecture.size(), built);
  if (error != std::errc{}) return true;  // "native" or "all": the kernels' self-check will decide.
  const std::string_view suffix = architecture.substr(static_cast<std::size_t>(rest - architecture.data()));
  const int card = 10 * gpu.major + gpu.minor;
  if (suffix.starts_with('a')) return card == built;
  if (suffix.starts_with('f') || suffix == "-real") return card >= built && gpu.major == built / 10;
  return card >= built;
}

}  // namespace

void require_supported(const GpuInfo& gpu, std::string_view architectures) {
  std::istringstream list{std::string{architectures}};
  for (std::string architecture; std::getline(list, architecture, ';');) {
    if (runs(gpu, architecture)) return;
  }
  const int card = 10 * gpu.major + gpu.minor;
  constexpr int kOldestOfCuda13 = 75;
  throw InputError{text("the GPU ", gpu.name, " at ", gpu.pci_bus_id, " has compute capability ", gpu.major, ".",
                        gpu.minor, ", but this build is for ", architectures,
                        ". Build with -DCMAKE_CUDA_ARCHITECTURES=", card,
                        card < kOldestOfCuda13 ? " against a torch for CUDA 12 (-DLOCKSTEP_PYTHON=...)" : "",
                        ", or hide the card with CUDA_VISIBLE_DEVICES, or run with --device cpu.")};
}

}  // namespace lockstep
