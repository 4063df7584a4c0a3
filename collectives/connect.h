// Builds a communicator for CPU workers. All ranks call the same function together. The log must outlive the result.
#pragma once

#include <memory>
#include <string>

#include "base/log.h"
#include "collectives/bootstrap.h"
#include "collectives/communicator.h"

namespace lockstep {

struct ConnectOptions {
  Patience patience;
  std::string token;  // The job's secret. A connection that lacks it is dropped.
};

// Uses shared memory within hosts, and TCP across them. Without shared memory, it warns and uses TCP everywhere.
std::unique_ptr<Communicator> connect_automatically(Bootstrap& bootstrap, const ConnectOptions& options, Log& log);

// Throws InputError if the ranks are not all on one host.
std::unique_ptr<Communicator> connect_shared_memory(Bootstrap& bootstrap, const ConnectOptions& options, Log& log);

std::unique_ptr<Communicator> connect_tcp(Bootstrap& bootstrap, const ConnectOptions& options, Log& log);

}  // namespace lockstep
