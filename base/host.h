// This host, as other processes find it.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace lockstep {

std::string host_name();
std::string kernel_identity();                     // Equal for all containers of one machine.
std::string namespace_identity(const char* kind);  // "net", "pid" and so on. Means something within one kernel.

// Equal for processes that share a loopback interface. Names do not tell: containers of one name may each have their
// own.
std::string network_identity();

// The IP addresses at which other hosts might reach this one: no loopback, and none that is valid on one link alone.
// The host's name is no guide, as it often resolves to 127.0.1.1. The fastest interface comes first.
std::vector<std::string> outward_addresses();

std::vector<pid_t> ancestors();  // Of this process, its parent first.

}  // namespace lockstep
