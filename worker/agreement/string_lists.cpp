#include "worker/agreement/string_lists.h"

#include "base/error.h"
#include "proto/run.pb.h"

namespace lockstep {

std::string pack_strings(std::span<const std::string> strings) {
  wire::StringList list;
  for (const std::string& each : strings) list.add_values(each);
  return list.SerializeAsString();
}

std::vector<std::string> unpack_strings(const std::string& packed) {
  wire::StringList list;
  if (!list.ParseFromString(packed)) {
    throw InputError{"another worker's message could not be read. Run the same build everywhere."};
  }
  return {list.values().begin(), list.values().end()};
}

std::vector<std::vector<std::string>> all_gather_strings(HostValues& host, std::span<const std::string> mine) {
  std::vector<std::vector<std::string>> by_rank;
  for (const std::string& packed : host.all_gather(pack_strings(mine))) by_rank.push_back(unpack_strings(packed));
  return by_rank;
}

}  // namespace lockstep
