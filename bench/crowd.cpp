// usage: crowd HOST:PORT WORKERS SECONDS
// Simulates a large job against a real coordinator: each worker is a real client with its own connection, but trains
// nothing. Prints, as JSON, how long the group took to form and how many workers were declared dead afterwards.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <latch>
#include <thread>

#include "base/host.h"
#include "base/text.h"
#include "coordinator/client.h"
#include "coordinator/token.h"

namespace lockstep {
namespace {

constexpr int kWorkersPerHost = 8;

void simulate_workers(const Address& address, int size, Seconds stay) {
  SilentLog log;
  const std::string token = std::getenv(kTokenVariable) != nullptr ? std::getenv(kTokenVariable) : "";
  std::latch start{size + 1};
  std::vector<double> formed_after(size);
  std::atomic<int> lost{0};
  Stopwatch since_start;
  {
    std::vector<std::jthread> workers;
    workers.reserve(size);
    for (int worker = 0; worker < size; ++worker) {
      workers.emplace_back([&, worker] {
        start.arrive_and_wait();
        CoordinatorClient client{{.addresses = {address},
                                  .token = token,
                                  .host = text("host-", worker / kWorkersPerHost),
                                  .place = CoordinatorPlace::kStandalone},
                                 log};
        formed_after[worker] = since_start.seconds();
        std::int64_t step = 0;
        for (const Deadline end = Deadline::after(stay); !end.passed();) {
          client.set_progress(++step, "forward");
          std::this_thread::sleep_for(std::chrono::seconds{1});
        }
        if (client.abort_signal().raised() || client.size() != size) ++lost;
        client.leave();
      });
    }
    since_start.lap();
    start.count_down();
  }
  std::cout << text(R"({"formed_ms": )", 1e3 * std::ranges::max(formed_after), R"(, "lost": )", lost.load(), "}\n");
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  if (argc != 4) {
    std::cerr << "usage: crowd HOST:PORT WORKERS SECONDS\n";
    return 2;
  }
  lockstep::allow_many_open_files();
  lockstep::simulate_workers(lockstep::Address::parse(argv[1]), std::stoi(argv[2]),
                             lockstep::Seconds{std::stod(argv[3])});
}
