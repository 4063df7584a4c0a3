// The identity and the addresses of this host, and this process's place on it.
#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

namespace lockstep {

std::string host_name();
std::string kernel_identity();                     // Equal for all containers of one machine.
std::string namespace_identity(const char* kind);  // `kind` is "net", "pid" etc. Unique within one kernel.

// Equal for processes that share a loopback interface. The host name is not enough, as containers may share one.
std::string network_identity();

// The IP addresses at which other hosts might reach this one, fastest interface first, without loopback and link-local
// ones. They come from the interfaces, since the host name often resolves to 127.0.1.1.
std::vector<std::string> outward_addresses();

std::vector<pid_t> ancestors();  // This process's parent, its grandparent, and so on.

// A large job needs a socket for each rank. So this raises the soft limit on open files, often 1,024, as far as any job
// needs and the hard limit allows.
void allow_many_open_files();

}  // namespace lockstep
