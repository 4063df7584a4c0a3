// A stand-in for NVML, with a whole GPU at bus 01 and a partitioned one at bus 02, which reports no utilisation.
#include <string_view>

namespace {

constexpr int kNotSupported = 3;
constexpr int kNotFound = 6;

}  // namespace

extern "C" {

int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* id, const char** gpu) {
  const std::string_view bus{id};
  *gpu = bus == "0000:01:00.0" ? "whole" : "divided";
  return bus == "0000:01:00.0" || bus == "0000:02:00.0" ? 0 : kNotFound;
}

int nvmlDeviceGetUtilizationRates(const char* gpu, unsigned* gpu_and_memory) {
  gpu_and_memory[0] = 25;
  gpu_and_memory[1] = 7;
  return std::string_view{gpu} == "whole" ? 0 : kNotSupported;
}

int nvmlDeviceGetMemoryInfo(const char* /*gpu*/, unsigned long long* total_free_and_used) {
  total_free_and_used[0] = 80ULL << 30;
  total_free_and_used[1] = 50ULL << 30;
  total_free_and_used[2] = 30ULL << 30;
  return 0;
}
}
