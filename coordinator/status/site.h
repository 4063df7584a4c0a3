#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>

#include "base/log.h"
#include "coordinator/server.h"
#include "coordinator/status/http.h"
#include "coordinator/status/report.h"

namespace lockstep::status {

// Serves the latest report: as a page at /, and at /status.json and /metrics. Also /healthz. Safe from any thread.
class Site {
 public:
  explicit Site(Log& log) : log_(log) {}

  // If somebody is watching, gives them a moment to fetch the last report.
  ~Site();

  // Throws InputError. If this is never called, the site listens where its first report asks.
  void open(const std::optional<Address>& listen);
  void announce();  // Logs the page's address, if it has one.

  void take(Report report);

  // Makes a coordinator that is started with `options` feed this site, which must outlive it.
  void subscribe(ServerOptions& options);
  void take_failure(const std::string& why);  // Shows the job as failed, unless it has reported its own end.

 private:
  void open_for_a_job(const std::string& listen);
  HttpReply answer(const HttpRequest& request, bool on_loopback);
  Report current(bool for_a_watcher);

  Log& log_;
  std::atomic_flag opened_;
  std::mutex mutex_;
  std::condition_variable fetched_;
  Report report_;
  Stopwatch since_report_;
  std::vector<Event> events_;
  std::optional<Stopwatch> since_watched_;
  bool end_fetched_ = false;
  std::string announcement_;
  std::unique_ptr<HttpServer> server_;
};

}  // namespace lockstep::status
