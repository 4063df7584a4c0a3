// Builds a communicator for CPU workers. All ranks call the same function together. The log outlives the result.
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

// Shared memory within hosts, and TCP across them. Falls back to TCP, and says so, where shared memory is not to be
// had.
std::unique_ptr<Communicator> connect_automatically(Bootstrap& bootstrap, const ConnectOptions& options, Log& log);

// Throws InputError if the ranks are not all on one host.
std::unique_ptr<Communicator> connect_shared_memory(Bootstrap& bootstrap, const ConnectOptions& options, Log& log);

std::unique_ptr<Communicator> connect_tcp(Bootstrap& bootstrap, const ConnectOptions& options, Log& log);

}  // namespace lockstep
