#include <CLI/CLI.hpp>
#include <cstdlib>

#include "base/console.h"
#include "base/error.h"
#include "base/text.h"
#include "coordinator/credential_flags.h"
#include "coordinator/server.h"
#include "coordinator/status/listen.h"
#include "coordinator/status/site.h"
#include "coordinator/token.h"

namespace lockstep {
namespace {

void open_page(status::Site& site, const std::string& listen) {
  try {
    site.open(status::parse_listen(listen));
  } catch (const InputError& error) {
    throw InputError{text("--status-listen: ", error.what())};
  }
}

int serve(const std::string& listen, int workers, int min_workers, const CredentialFiles& files,
          const std::string& status_listen, Log& log) {
  if (min_workers > workers) throw InputError{text("--min-workers is ", min_workers, ", but --workers only ", workers)};
  const char* token = std::getenv(kTokenVariable);
  ServerOptions options{Address::parse(listen), workers,
                        read_token(token == nullptr ? "" : token, files.token_file, log), min_workers};
  options.tls = Tls::for_coordinator(files.tls_ca, files.tls_cert, files.tls_key);
  status::Site site{log};
  site.subscribe(options);
  open_page(site, status_listen);
  CoordinatorServer server{options, log};
  log.info(text("listening on ", Address{options.listen.host, server.port()}.spelled(),
                is_loopback(options.listen) ? " (this host only)" : "", " for ", counted(workers, "worker"), "."));
  site.announce();
  const JobOutcome outcome = server.wait_for_outcome();
  log.write(outcome.finished ? Severity::kInfo : Severity::kError, outcome.explanation);
  if (!outcome.finished) site.take_failure(outcome.explanation);
  if (!outcome.finished) server.wait_for_disconnects();
  return outcome.status;
}

int run(int argc, char** argv) {
  Console console;
  CLI::App app{"Keeps one Lockstep job whose workers are started with --coordinator HOST:PORT.", "coordinator"};
  std::string listen;
  int workers = 0;
  app.add_option("--listen", listen, "Where to listen; port 0 is any free one")->type_name("HOST:PORT")->required();
  app.add_option("--workers", workers, "How many workers the job has")->check(CLI::Range(1, kMostWorkers))->required();
  int min_workers = 0;
  app.add_option("--min-workers", min_workers,
                 "Go on without lost workers while this many are left, and let new ones join")
      ->check(CLI::Range(1, kMostWorkers));
  CredentialFiles files;
  add_credential_flags(app, files);
  std::string status_listen = "127.0.0.1:0";
  app.add_option("--status-listen", status_listen, "Where to serve the status page, /metrics and /healthz")
      ->type_name("HOST:PORT|off")
      ->capture_default_str();
  app.set_version_flag("--version", "coordinator " LOCKSTEP_VERSION);
  app.footer(text("Unless it listens on loopback, it and the workers need the same secret in ", kTokenVariable,
                  " or --token-file."));
  try {
    app.parse(argc, argv);
    return serve(listen, workers, min_workers, files, status_listen, console);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    console.error(text(error.what(), ". See coordinator --help."));
    return kExitBadInput;
  } catch (const InputError& error) {
    console.error(error.what());
    return kExitBadInput;
  } catch (const std::exception& error) {
    console.error(error.what());
    return kExitFailed;
  }
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) { return lockstep::run(argc, argv); }
