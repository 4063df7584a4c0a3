#include "worker/status/verdict.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/median.h"
#include "base/text.h"
#include "worker/settings/wire_room.h"

namespace lockstep::status {
namespace {

constexpr double kMinShareForNote = 0.15;
constexpr double kFullSpeed = 0.9;
constexpr double kSlowLink = 0.3;  // A link is slow below this fraction of the fastest link's speed.

std::string percent(double share) { return decimal(100 * std::clamp(share, 0.0, 1.0), 0) + "%"; }
std::string bytes(double amount) { return byte_size(static_cast<std::uint64_t>(amount)); }
std::string count(double amount, std::string_view noun) { return counted(std::llround(amount), noun); }
std::string milliseconds(double seconds) { return decimal(seconds * 1e3, seconds < 0.01 ? 1 : 0) + " ms"; }

class VerdictWriter {
 public:
  VerdictWriter(const Window& window, const Diagnosis& diagnosis, const JobInfo& job)
      : window_(window), diagnosis_(diagnosis), job_(job), settings_(job.settings), size_(std::ssize(window.ranks)) {}

  Verdict write() {
    verdict_ = {.bound = std::string{diagnosis_.bound()}, .rank = diagnosis_.rank, .share = diagnosis_.share};
    verdict_.text = finding();
    note_minor_causes();
    note_network();
    note_tables();
    return verdict_;
  }

 private:
  [[nodiscard]] std::string name(std::ptrdiff_t rank) const { return text("rank ", rank, " (", job_.hosts[rank], ")"); }
  [[nodiscard]] bool across_hosts() const { return std::set(job_.hosts.begin(), job_.hosts.end()).size() > 1; }

  std::string finding() {
    const std::string share = percent(diagnosis_.share);
    switch (diagnosis_.cause) {
      case Cause::kCompute:
        return text("Compute-bound: forward, backward and the update take ", share, " of each step. ",
                    compute_advice());
      case Cause::kLaunch:
        return text("Launch-bound: the GPU waits for its next kernel ", share, " of each step, as ",
                    count(window_.mean(&RankStep::samples), "sample"), " a GPU are too few to keep it busy. Raise ",
                    settings_.micro_batch > 0 ? "--micro-batch and --batch" : "--batch",
                    size_ > 1 ? ", or use fewer GPUs" : "",
                    settings_.cuda_graphs || settings_.exact ? "." : ", or try --cuda-graphs.");
      case Cause::kInput:
        return text("Input-bound: ", size_ > 1 ? "workers wait" : "the worker waits", " for data ", share,
                    " of each step. ", input_advice(window_.ranks[0]));
      case Cause::kCommunication:
        return text("Communication-bound: ", share,
                    " of each step goes to transfers that backward does not hide, with ",
                    bytes(window_.mean(&RankStep::bytes_sent)), " sent by each worker over ", job_.transport, ". ",
                    describe_links(), communication_advice());
      case Cause::kSlowRank:
        return text(heading(), "the others wait for it ", share, " of each step. ", slow_rank_advice(diagnosis_));
      case Cause::kRebalancedRank:
        return text(heading(), describe_speed(diagnosis_), " ", slow_rank_advice(diagnosis_));
      case Cause::kIdleRanks:
        return text("Held up by the cut: ", std::ranges::count(window_.ranks, 0.0, &RankStep::samples), " of ", size_,
                    " workers get no micro-batch, which wastes ", share, " of each step. Raise --batch",
                    settings_.micro_batch > 0 ? ", lower --micro-batch" : "", ", or use fewer workers.");
      case Cause::kUnevenSteps:
        return text("Held up by uneven steps: workers wait for each other ", share,
                    " of each step, and not always for the same rank. Check that nothing else runs on their cores, or "
                    "raise --batch so that samples of unequal cost even out.");
    }
    return "";
  }

  [[nodiscard]] std::string heading() const {
    return text(diagnosis_.slow_in == Phase::kInput ? "Input-bound on " : "Held up by ", name(*diagnosis_.rank), ": ");
  }

  [[nodiscard]] std::string describe_speed(const Diagnosis& rebalanced) const {
    return text("it works at ", percent(window_.ranks[*rebalanced.rank].speed),
                " of the others' speed and is given less to do, which costs the job ", percent(rebalanced.share),
                " of its throughput.");
  }

  [[nodiscard]] std::string compute_advice() const {
    if (!job_.on_gpus) {
      const RankFigures& first = window_.ranks[0].latest;
      if (first.threads >= first.cores) return "To go faster, add cores or workers, or use a GPU.";
      return text("To go faster, raise --threads (now ", first.threads, " of ", count(first.cores, "core"), ").");
    }
    return settings_.precision == Precision::kFp32 ? "To go faster, try --precision bf16, or add GPUs."
                                                   : "To go faster, add GPUs.";
  }

  static std::string input_advice(const RankStep& rank) {
    const RankFigures& own = rank.latest;
    if (own.loader_threads < own.cores) {
      return text("Raise --loader-threads (now ", own.loader_threads, " of ", count(own.cores, "core"), ").");
    }
    return text("Raise --loader-threads (now ", own.loader_threads, ", on ", count(own.cores, "core"),
                ") if loading waits for storage; otherwise give each worker more cores.");
  }

  [[nodiscard]] std::string slow_rank_advice(const Diagnosis& diagnosis) const {
    const RankStep& slow = window_.ranks[*diagnosis.rank];
    if (diagnosis.slow_in == Phase::kInput) return "Check its storage. " + input_advice(slow);
    if (diagnosis.slow_in == Phase::kSaving) return "It is saving checkpoints: " + saving_advice();
    if (diagnosis.slow_in == Phase::kOther)
      return "It loses the time between steps: look at its callbacks and at --out's disk.";
    const std::string check = text("Check what else runs on its ", job_.on_gpus ? "GPU" : "cores");
    if (diagnosis.cause == Cause::kRebalancedRank) return check + ", or replace it.";
    std::vector<double> usual;
    for (const RankStep& rank : window_.ranks) {
      if (&rank != &slow) usual.push_back(rank.busy());
    }
    const std::string times =
        text("Its work takes ", milliseconds(slow.busy()), " against their ", milliseconds(median(usual)), ". ");
    if (settings_.micro_batch > 0 && slow.samples > window_.mean(&RankStep::samples) + 1 && slow.speed > kFullSpeed) {
      return times + "It has more micro-batches: choose --micro-batch so that they divide evenly among the workers.";
    }
    if (!settings_.balance) return times + check + ", or turn on --balance to give it less.";
    return times + check + (settings_.micro_batch > 0 ? ", or lower --micro-batch so that it can be given less." : ".");
  }

  [[nodiscard]] std::string saving_advice() const {
    return text("raise --checkpoint-", settings_.checkpoint_every > 0 ? "every" : "seconds",
                ", or put --out on a faster disk.");
  }

  // Blames a rank if its incoming and outgoing links are the only slow ones.
  std::string describe_links() {
    const std::vector<double>& speeds = job_.link_speeds;
    if (speeds.empty()) return "";
    const auto [slowest, fastest] = std::ranges::minmax_element(speeds);
    const auto is_slow = [limit = 2 * *slowest](double speed) { return speed < limit; };
    if (*slowest > kSlowLink * *fastest) return text("Each link carries about ", bytes(median(speeds)), " a second. ");
    const std::ptrdiff_t from = slowest - speeds.begin();
    const std::ptrdiff_t to = (from + 1) % size_;
    if (size_ > 2 && std::ranges::count_if(speeds, is_slow) == 2) {
      if (is_slow(speeds[to])) verdict_.rank = static_cast<int>(to);
      if (is_slow(speeds[(from + size_ - 1) % size_])) verdict_.rank = static_cast<int>(from);
    }
    return text(verdict_.rank ? text("The links to and from ", name(*verdict_.rank), " carry ")
                              : text("The link from ", name(from), " to ", name(to), " carries "),
                bytes(*slowest), " a second, and the fastest ", bytes(*fastest), ". ");
  }

  [[nodiscard]] std::string communication_advice() const {
    const double seconds = window_.share(Phase::kCommunication) * window_.step_seconds();
    const bool by_bytes = window_.mean(&RankStep::bytes_sent) > 0.2 * seconds * job_.link.bytes_per_second;
    if (!by_bytes) return "That is mostly latency, which a longer step spreads: raise --batch, or use fewer workers.";
    const auto has_room = [&](WireFormat wire) { return wire_has_room(wire, settings_, static_cast<int>(size_)); };
    const WireFormat in_use = has_room(settings_.wire) ? settings_.wire : WireFormat::kFp32;
    std::vector<std::string> narrower;
    if (in_use == WireFormat::kFp32 && has_room(WireFormat::kInt16)) narrower.emplace_back("int16");
    if (in_use != WireFormat::kInt8 && has_room(WireFormat::kInt8)) narrower.emplace_back("int8");
    if (narrower.empty()) return "Raise --batch, or use fewer workers or a faster link.";
    return text("Try --wire ", joined(narrower, " or "), settings_.exact ? " in a new run" : "", ", or raise --batch.");
  }

  void note_minor_causes() {
    std::vector<std::string>& notes = verdict_.notes;
    if (const auto rebalanced = find_rebalanced_rank(window_); rebalanced && diagnosis_.rank != rebalanced->rank) {
      notes.push_back(
          text("On ", name(*rebalanced->rank), ": ", describe_speed(*rebalanced), " ", slow_rank_advice(*rebalanced)));
    }
    const PhaseSeconds& first = window_.ranks[0].seconds;
    const double step = window_.step_seconds();
    if (first[Phase::kSaving] > kMinShareForNote * step && diagnosis_.slow_in != Phase::kSaving) {
      notes.push_back(text("Saving takes ", percent(first[Phase::kSaving] / step), " of each step: ", saving_advice()));
    }
    if (const double other = window_.share(Phase::kOther); other > 2 * kMinShareForNote) {
      notes.push_back(text(percent(other), " of the time passes between steps, in callbacks, logs and checks."));
    }
    const double evaluation = window_.evaluation_seconds;
    const double share = evaluation / (evaluation + (step * static_cast<double>(window_.steps)));
    if (job_.evaluations > 1 && share > 2 * kMinShareForNote) {
      notes.push_back(text("Evaluation takes ", percent(share), " of the time. Raise --eval-every."));
    }
  }

  void note_network() {
    if (job_.transport != "nccl" || !across_hosts()) return;
    const std::string& network = job_.nccl_network;
    if (network.empty()) {
      verdict_.notes.emplace_back(
          "NCCL's network is not known here. With NCCL_DEBUG=INFO it prints \"Using network\".");
    } else if (network == "Socket") {
      verdict_.notes.emplace_back(
          "Between hosts NCCL chose TCP sockets, not InfiniBand. If they have InfiniBand or RoCE, check that workers "
          "see /dev/infiniband and libibverbs, and that NCCL_IB_DISABLE is unset.");
    } else {
      verdict_.notes.push_back(text("Between hosts NCCL chose ",
                                    network.starts_with("IB") ? "InfiniBand or RoCE" : in_quotes(network), "."));
    }
  }

  void note_tables() {
    for (const TableUse& table : job_.tables) {
      const std::string traffic = size_ == 1 ? ""
                                             : text(", sent as ", table.scheme, " in ", bytes(table.bytes_sent),
                                                    " against ", bytes(table.bytes_if_dense), " dense");
      verdict_.notes.push_back(text("Table ", in_quotes(table.name), ": a worker touches ",
                                    decimal(table.rows_touched, 0), " of ", counted(table.rows, "row"), " in a step",
                                    traffic, "."));
    }
  }

  const Window& window_;
  const Diagnosis& diagnosis_;
  const JobInfo& job_;
  const Settings& settings_;
  std::ptrdiff_t size_;
  Verdict verdict_;
};

}  // namespace

Verdict verdict_on(const Window& window, const Diagnosis& diagnosis, const JobInfo& job) {
  return VerdictWriter{window, diagnosis, job}.write();
}

}  // namespace lockstep::status
