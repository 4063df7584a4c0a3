// This host, as other processes find it.
#pragma once

#include <string>
#include <vector>

namespace lockstep {

std::string host_name();

// Equal for processes that share a loopback interface. Names do not tell: containers of one name may each have their
// own.
std::string network_identity();

// The IP addresses at which other hosts might reach this one: no loopback, and none that is valid on one link alone.
// The host's name is no guide, as it often resolves to 127.0.1.1.
std::vector<std::string> outward_addresses();

}  // namespace lockstep
