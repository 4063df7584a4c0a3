#include "bench/collectives/projection.h"

#include <iomanip>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "collectives/sparse/cost_model.h"

namespace lockstep {
namespace {

constexpr int kMostRanks = 1024;

std::string as_table(const ProjectionOptions& options, std::span<const SparseLoad> loads, Link link) {
  const TableShape table = options.lookups.table;
  std::ostringstream out;
  out << "Projections from a cost model, not measurements: the bytes that each rank sends, and their time on the "
         "wire.\n"
      << counted(options.lookups.ids_per_rank, "lookup") << " a rank, in " << counted(table.rows, "row") << " of "
      << counted(table.width, "float") << ", over links of " << options.gbit_per_second << " Gbit/s and "
      << options.latency_us << " us.\n\n"
      << std::setw(5) << "ranks" << std::setw(12) << "union rows";
  for (const SparseScheme scheme : kConcreteSparseSchemes) out << std::setw(25) << name_of(scheme);
  out << "  choice\n";
  for (const SparseLoad& load : loads) {
    out << std::setw(5) << load.ranks << std::setw(12) << std::llround(load.union_rows);
    for (const SparseScheme scheme : kConcreteSparseSchemes) {
      const Cost cost = sparse_cost(scheme, load);
      out << std::setw(13) << byte_size(static_cast<std::uint64_t>(std::min(cost.bytes, 0x1p63))) << std::setw(9)
          << decimal(1e3 * cost.seconds(link), 2) << " ms";
    }
    out << "  " << name_of(choose_scheme(load, link)) << '\n';
  }
  return std::move(out).str();
}

std::string as_json(std::span<const SparseLoad> loads, Link link) {
  nlohmann::json projections;
  for (const SparseLoad& load : loads) {
    nlohmann::json entry{{"ranks", load.ranks},
                         {"rows_per_rank", load.most_rows},
                         {"union_rows", load.union_rows},
                         {"choice", name_of(choose_scheme(load, link))}};
    for (const SparseScheme scheme : kConcreteSparseSchemes) {
      const Cost cost = sparse_cost(scheme, load);
      entry[std::string{name_of(scheme)}] = {{"bytes", cost.bytes}, {"ms", 1e3 * cost.seconds(link)}};
    }
    projections.push_back(entry);
  }
  return nlohmann::json{{"projections", projections}}.dump() + '\n';
}

}  // namespace

std::string project_costs(const ProjectionOptions& options) {
  const SkewedLookups& lookups = options.lookups;
  const Link link{.latency_seconds = options.latency_us * 1e-6, .bytes_per_second = options.gbit_per_second * 1e9 / 8};
  std::vector<SparseLoad> loads;
  for (int ranks = 2; ranks <= kMostRanks; ranks *= 2) {
    loads.push_back({lookups.table, ranks, lookups.expected_rows(1), lookups.expected_rows(ranks)});
  }
  return options.json ? as_json(loads, link) : as_table(options, loads, link);
}

}  // namespace lockstep
