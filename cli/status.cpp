#include <unistd.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/flags.h"
#include "cli/status_text.h"
#include "coordinator/status/http.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr Seconds kFetchTimeout{5};
constexpr std::chrono::seconds kPollPeriod{1};
constexpr int kMissesInAWatch = 10;  // Enough for a coordinator to be started again.

status::Report read_from(const fs::path& given) {
  const fs::path path = fs::is_directory(given) ? given / status::kReportFile : given;
  const std::ifstream file{path};
  if (!file) {
    throw InputError{text("cannot read ", in_quotes(path.string()), ": ", std::generic_category().message(errno),
                          ". A run writes it just before its first step; give the folder that --out names.")};
  }
  std::optional<status::Report> report = status::parse_report(text(file.rdbuf()));
  if (!report) {
    throw InputError{text(in_quotes(path.string()), " is not a status report; give the folder that --out names.")};
  }
  report->age_seconds = std::max(0.0, status::seconds_since_1970() - report->time);
  return *std::move(report);
}

Address address_in(const std::string& given) {
  std::string_view rest = given;
  if (rest.starts_with("http://")) {
    rest.remove_prefix(std::string_view{"http://"}.size());
    rest = rest.substr(0, rest.find('/'));
  }
  try {
    return Address::parse(rest);
  } catch (const InputError&) {
    throw InputError{text(in_quotes(given), " is neither a run's folder nor an address of the form HOST:PORT.")};
  }
}

status::Report fetch_from(const Address& address) {
  const char* const hint = ". The job's log gives the address, after \"Status page:\"; an ended run has its folder.";
  status::HttpReply reply;
  try {
    reply = status::http_get(address, "/status.json", kFetchTimeout);
  } catch (const std::runtime_error& error) {
    throw std::runtime_error{text("no status page answers at ", address.spelled(), ": ", error.what(), hint)};
  }
  if (std::optional<status::Report> report = status::parse_report(reply.body)) return *std::move(report);
  throw InputError{text(address.spelled(), " gives no status report, but HTTP ", reply.code, " ",
                        in_quotes(reply.body.substr(0, reply.body.find('\n'))), hint)};
}

void watch(const std::function<status::Report()>& fetch, bool json) {
  const bool redraws = !json && ::isatty(STDOUT_FILENO) != 0;
  std::optional<status::Report> shown;
  for (int misses = 0; !shown || !shown->ended();) {
    if (shown) std::this_thread::sleep_for(kPollPeriod);
    try {
      status::Report report = fetch();
      misses = 0;
      if (shown && shown->time == report.time && shown->state == report.state && !redraws) continue;
      shown = std::move(report);
    } catch (const std::runtime_error&) {
      if (!shown || ++misses == kMissesInAWatch) throw;
      continue;
    }
    std::cout << (redraws ? "\x1b[H\x1b[2J" : "") << (json ? to_json(*shown) : status_text(*shown) + "\n")
              << std::flush;
  }
}

}  // namespace

int status_command(std::span<const std::string> arguments) {
  CLI::App app{"Shows how a job is doing, and what bounds it.", "lockstep status"};
  std::string where;
  bool json = false;
  bool watching = false;
  app.add_option("RUN_OR_ADDRESS", where, "A run's folder, or the HOST:PORT of its status page")->required();
  app.add_flag("--json", json, "Print the whole report as one line of JSON");
  app.add_flag("--watch", watching, "Show each new report, until the run ends");
  if (!parse_arguments(app, arguments)) return app.exit(CLI::CallForHelp{});
  std::error_code ignored;
  std::function<status::Report()> fetch = [&] { return read_from(where); };
  if (!fs::exists(where, ignored)) fetch = [address = address_in(where)] { return fetch_from(address); };
  if (watching) {
    watch(fetch, json);
  } else {
    std::cout << (json ? to_json(fetch()) : status_text(fetch()));
  }
  return kExitFinished;
}

}  // namespace lockstep
