// A stand-in for NVML, with a whole card at bus 01 and, at bus 02, one that does not tell its utilisation.
#include <string_view>

namespace {

constexpr int kNotSupported = 3;
constexpr int kNotFound = 6;

}  // namespace

extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* id, const char** card) {
  const std::string_view bus{id};
  *card = bus == "0000:01:00.0" ? "whole" : "divided";
  return bus == "0000:01:00.0" || bus == "0000:02:00.0" ? 0 : kNotFound;
}

int nvmlDeviceGetUtilizationRates(const char* card, unsigned* gpu_and_memory) {
  gpu_and_memory[0] = 25;
  gpu_and_memory[1] = 7;
  return std::string_view{card} == "whole" ? 0 : kNotSupported;
}

int nvmlDeviceGetMemoryInfo(const char* /*card*/, unsigned long long* total_free_and_used) {
  total_free_and_used[0] = 80ULL << 30;
  total_free_and_used[1] = 50ULL << 30;
  total_free_and_used[2] = 30ULL << 30;
  return 0;
}
}
