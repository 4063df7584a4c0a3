#include "cli/bench_request.h"

#include <CLI/CLI.hpp>

#include "base/text.h"
#include "bench/collectives/dense.h"
#include "bench/collectives/projection.h"
#include "bench/collectives/sparse.h"
#include "cli/flags.h"

namespace lockstep {
namespace {

// A benchmark's command, with the flags that all of them take.
CLI::App& add_benchmark(CLI::App& app, const std::string& name, const std::string& summary, BenchRequest& request) {
  CLI::App& command = *app.add_subcommand(name, summary);
  add_connection_flags(command, request.settings);
  command.add_option("--seconds", request.length.seconds, "About how long to measure (default: 1)")
      ->check(CLI::Range(0.0, 3600.0));
  command.add_option("--calls", request.length.calls, "How many calls to time, in place of --seconds")
      ->check(CLI::Range(1, 1'000'000));
  command.add_flag("--json", request.json, "Print one JSON object");
  return command;
}

std::uint64_t parse_float_bytes(const std::string& spelled) {
  const std::uint64_t bytes = parse_byte_size(spelled);
  if (bytes > 0 && bytes % sizeof(float) == 0) return bytes;
  throw InputError{text("--bytes ", in_quotes(spelled), " is not a whole number of floats. Give a multiple of 4.")};
}

void add_dense(CLI::App& app, BenchRequest& request) {
  CLI::App& command = add_benchmark(app, "dense", "An all-reduce of floats", request);
  const auto options = std::make_shared<DenseBenchOptions>(DenseBenchOptions{.bytes = 16 << 20, .beside_mpi = true});
  command
      .add_option_function<std::string>(
          "--bytes", [options](const std::string& spelled) { options->bytes = parse_float_bytes(spelled); },
          "The message's size (default: 16MiB)")
      ->type_name("SIZE");
  command.add_flag("--own-buffer", options->own_buffer, "Reduce the caller's memory, not the communicator's");
  using enum WireFormat;
  add_choice(command, "--wire", options->wire, {{"fp32", kFp32}, {"bf16", kBf16}, {"int16", kInt16}, {"int8", kInt8}},
             "The format that travels");
  add_choice(command, "--peer", options->beside_mpi, {{"mpi", true}, {"none", false}},
             "What to time beside it (default: MPI_Allreduce, under mpirun)");
  command.callback([options, &request] {
    request.benchmark = [options](BenchHarness& harness) { return bench_dense(harness, *options); };
  });
}

void add_lookups(CLI::App& command, SkewedLookups& lookups) {
  const auto add = [&](const std::string& flag, std::int64_t& value, std::int64_t most, const std::string& help) {
    command.add_option(flag, value, text(help, " (default: ", value, ')'))->check(CLI::Range(std::int64_t{1}, most));
  };
  add("--rows", lookups.table.rows, 1'000'000'000'000, "The table's rows");
  add("--dim", lookups.table.width, 100'000, "Floats in a row");
  add("--ids", lookups.ids_per_rank, 1'000'000'000, "Lookups on each rank; the kth id has a frequency of about 1/k");
}

void add_sparse(CLI::App& app, BenchRequest& request) {
  CLI::App& command = add_benchmark(app, "sparse", "A merge and all-reduce of an embedding's rows", request);
  const auto options = std::make_shared<SparseBenchOptions>();
  add_lookups(command, options->lookups);
  std::map<std::string, SparseScheme> schemes{{"auto", SparseScheme::kAuto}};
  for (const SparseScheme scheme : kConcreteSparseSchemes) schemes.emplace(name_of(scheme), scheme);
  add_choice(command, "--scheme", options->scheme, schemes, "How the rows travel");
  command.callback([options, &request] {
    request.benchmark = [options](BenchHarness& harness) { return bench_sparse(harness, *options); };
  });
}

void add_project(CLI::App& app, BenchRequest& request) {
  CLI::App& command = *app.add_subcommand("project", "What a cost model expects on up to 1,024 ranks; runs nothing");
  const auto options = std::make_shared<ProjectionOptions>();
  const auto add = [&](const std::string& flag, double& value, double least, const std::string& help) {
    const auto set = [=, &value](double given) {
      if (!std::isfinite(given) || given < least)
        throw InputError{text(flag, " must be a number from ", least, " up.")};
      value = given;
    };
    command.add_option_function<double>(flag, set, text(help, " (default: ", value, ')'));
  };
  add_lookups(command, options->lookups);
  add("--gbit", options->gbit_per_second, 0.001, "Each rank's link, in Gbit/s");
  add("--latency-us", options->latency_us, 0, "The microseconds that a message costs");
  command.add_flag("--json", options->json, "Print one JSON object");
  command.callback([options, &request] { request.answer = project_costs(*options); });
}

}  // namespace

BenchRequest parse_bench_request(std::span<const std::string> arguments) {
  BenchRequest request;
  CLI::App app{"Times a collective and checks its result. Start it as you would start workers.", "lockstep bench"};
  app.footer(
      "Examples:\n  mpirun -np 2 lockstep bench dense --bytes 16MiB\n"
      "  lockstep run -n 2 --program lockstep -- bench dense --transport tcp");
  app.require_subcommand(1);
  add_dense(app, request);
  add_sparse(app, request);
  add_project(app, request);
  if (!parse_arguments(app, arguments)) request.answer = app.help();
  return request;
}

}  // namespace lockstep
