#include "coordinator/status/site.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/error.h"
#include "base/host.h"
#include "base/text.h"
#include "coordinator/status/listen.h"
#include "coordinator/status/page.h"
#include "coordinator/status/prometheus.h"

namespace lockstep::status {
namespace {

constexpr Seconds kShutdownGrace{1.5};  // Watchers ask once a second.
constexpr double kSecondsStillWatching = 3;

// Guards against DNS rebinding: a web site can point its own name at 127.0.0.1 and read this page through a browser.
bool names_this_host(const std::string& header) {
  if (header.empty() || header.starts_with('[')) return true;
  const std::string name = header.substr(0, header.find(':'));
  in_addr number{};
  return name == "localhost" || name == host_name() || ::inet_pton(AF_INET, name.c_str(), &number) == 1;
}

// Neither list is complete: a restarted coordinator lacks the early events, and a stuck job the latest.
std::vector<Event> merged(std::vector<Event> of_the_job, const std::vector<Event>& own) {
  std::erase_if(of_the_job, [&](const Event& event) { return std::ranges::count(own, event.text, &Event::text) > 0; });
  of_the_job.insert(of_the_job.end(), own.begin(), own.end());
  std::ranges::stable_sort(of_the_job, {}, &Event::time);
  return of_the_job;
}

}  // namespace

Site::~Site() {
  std::unique_lock lock{mutex_};
  if (report_.ended() && since_watched_ && since_watched_->seconds() < kSecondsStillWatching) {
    fetched_.wait_for(lock, kShutdownGrace, [this] { return end_fetched_; });
  }
}

void Site::open(const std::optional<Address>& listen) {
  opened_.test_and_set();
  if (!listen) return;
  const bool on_loopback = is_loopback(*listen);
  auto server = std::make_unique<HttpServer>(
      *listen, [this, on_loopback](const HttpRequest& request) { return answer(request, on_loopback); });
  const bool everywhere = listen->host == "0.0.0.0" || listen->host == "::";
  const Address shown{everywhere ? host_name() : listen->host, server->port()};
  announcement_ =
      text("Status page: http://", shown.spelled(), "/", on_loopback ? "" : " (anyone who can reach it can read it)");
  server_ = std::move(server);
}

void Site::announce() {
  if (server_) log_.info(announcement_);
}

// Falls back to any free port, and then to no page, rather than stop the training.
void Site::open_for_a_job(const std::string& listen) {
  for (const std::string& where : {listen, std::string{"0"}}) {
    try {
      open(parse_listen(where));
      announce();
      return;
    } catch (const InputError& error) {
      log_.warn(text("--status-listen: ", error.what(), ". Training goes on."));
    }
  }
}

void Site::take(Report report) {
  const std::string listen = report.listen;
  {
    const std::scoped_lock lock{mutex_};
    report_ = std::move(report);
    since_report_.lap();
    end_fetched_ = false;
  }
  if (!opened_.test_and_set()) open_for_a_job(listen);
}

void Site::subscribe(ServerOptions& options) {
  options.on_report = [this](const std::string& json) {
    if (std::optional<Report> report = parse_report(json)) take(std::move(*report));
  };
  options.on_event = [this](const std::string& line) {
    const std::scoped_lock lock{mutex_};
    add_event(events_, line);
  };
}

void Site::take_failure(const std::string& why) {
  const std::scoped_lock lock{mutex_};
  if (report_.ended()) return;
  report_.state = "failed";
  report_.reason = why;
}

Report Site::current(bool for_a_watcher) {
  const std::scoped_lock lock{mutex_};
  Report report = report_;
  report.age_seconds = since_report_.seconds();
  report.events = merged(std::move(report.events), events_);
  if (for_a_watcher) {
    since_watched_.emplace();
    end_fetched_ = report.ended();
    fetched_.notify_all();
  }
  return report;
}

HttpReply Site::answer(const HttpRequest& request, bool on_loopback) {
  if (request.path == "/healthz") return {.body = "ok\n"};
  if (on_loopback && !names_this_host(request.host)) {
    return {.code = 403, .body = "Ask for this page as localhost, or serve it with --status-listen 0.0.0.0:PORT.\n"};
  }
  if (request.path == "/") return {.type = "text/html; charset=utf-8", .body = live_page(to_json(current(false)))};
  if (request.path == "/status.json") return {.type = "application/json", .body = to_json(current(true))};
  if (request.path == "/metrics") {
    return {.type = "text/plain; version=0.0.4; charset=utf-8", .body = to_prometheus(current(false))};
  }
  return {.code = 404, .body = "There are /, /status.json, /metrics and /healthz.\n"};
}

}  // namespace lockstep::status
