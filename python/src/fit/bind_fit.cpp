#include <c10/util/ScopeExit.h>

#include "python/src/bindings.h"
#include "python/src/fit/bind_tables.h"
#include "python/src/fit/fit_command.h"
#include "python/src/fit/inference.h"
#include "python/src/fit/model_scan.h"
#include "python/src/fit/python_batch_task.h"
#include "worker/compute/compute.h"
#include "worker/job/torch_store.h"
#include "worker/job/worker_process.h"
#include "worker/settings/watch.h"

namespace lockstep {
namespace {

namespace py = pybind11;

using IndicesAndSeeds = std::vector<std::pair<std::int64_t, std::uint64_t>>;

// Python may hold on to the pool for long, but its processes end with the job.
auto ending(const std::shared_ptr<LoaderPool>& pool) {
  return c10::make_scope_exit([&pool] {
    if (pool) pool->close();
  });
}

// Runs jobs in this process. MPI can start only once in a process, so one instance lasts from the first job to the
// exit.
class Worker {
 public:
  // `make_task` is called with the resolved settings and a function that logs a warning. Returns the exit status.
  int run(const std::string& name, const FitRequest& request, int supervisor, const py::object& make_task) {
    py::object task;
    std::shared_ptr<LoaderPool> pool;
    const auto end_loaders = ending(pool);
    ModelEntry entry{
        {.name = name, .summary = "the script's module", .defaults = {.eval_share = 0, .max_bad_share = 0}}};
    entry.make_task = [&](const Settings& settings, c10::Device device, Log& log) -> std::unique_ptr<Task> {
      pool = std::make_shared<LoaderPool>(supervisor, settings, console_);
      return call_python([&]() -> std::unique_ptr<Task> {
        using namespace py::literals;
        const WatchedMetric watched = read_watched_metric(settings.watch);
        task = make_task(
            "device"_a = device.str(), "seed"_a = settings.seed, "pool"_a = pool, "eval_share"_a = settings.eval_share,
            "limited"_a = settings.memory_limit > 0, "out"_a = py::bytes{settings.out}, "watched"_a = watched.name,
            "watched_mode"_a = watched.sign > 0 ? "min" : "max", "fixed_micro_batch"_a = settings.micro_batch > 0,
            "partitions"_a = settings.partitions, "max_bad_share"_a = settings.max_bad_share,
            "warn"_a = py::cpp_function{[&log](const std::string& message) { log.warn(message); }});
        if (settings.encoding != "auto") log.warn("`encoding` has no effect on a script's own data.");
        if (!settings.cache.empty())
          log.warn(
              "`cache` has no effect on a script's own data. Pass that folder to your data set, or to "
              "lockstep.Shards.");
        if (task.attr("shared_width").cast<std::int64_t>() > 0) return std::make_unique<PythonBatchTask>(task, pool);
        return std::make_unique<PythonTask>(task, pool);
      });
    };

    return launched([&] {
      StopSignals signals;
      return run_job([&](std::span<const ModelInfo> infos) { return read_fit_command(request, infos); }, {&entry, 1},
                     {signals, console_, launch()});
    });
  }

  // `make_share` gives an object of lockstep/_predict.py.
  int predict(const FitRequest& request, int supervisor, const py::object& make_share) {
    py::object share;
    std::shared_ptr<LoaderPool> pool;
    const auto end_loaders = ending(pool);
    const auto run_round = [&](std::int64_t round) {
      return call_python([&] { return share.attr("run")(round).cast<std::string>(); });
    };
    const auto take_results = [&](const std::vector<std::string>& by_rank) {
      call_python([&] {
        for (const std::string& results : by_rank) share.attr("take")(py::bytes{results});
      });
    };
    const auto make = [&](const Settings& settings, int rank, int workers, const std::string& device) {
      pool = std::make_shared<LoaderPool>(supervisor, settings, console_);
      return call_python([&] {
        share = make_share(pool, settings.loader_threads, settings.batch, rank, workers, device);
        return InferenceShare{share.attr("description").cast<std::string>(), share.attr("rounds").cast<std::int64_t>(),
                              run_round, take_results};
      });
    };
    return launched([&] { return run_inference(request, launch(), console_, make); });
  }

  void close(bool crashed) {
    if (launch_ && crashed) launch_->abandon();
    launch_.reset();
  }

 private:
  Launch& launch() {
    if (!launch_) launch_.emplace(LaunchOptions{.open_store = open_torch_store, .several_jobs = true});
    return *launch_;
  }

  int launched(const std::function<int()>& job) {
    const py::gil_scoped_release without_gil;
    try {
      return job();
    } catch (const std::exception& error) {
      console_.error(message_of(error));
      return kExitFailed;
    }
  }

  Console console_;
  std::optional<Launch> launch_;
};

// Returns no tensors if a sample is bad and may be skipped.
std::vector<at::Tensor> reply_for_python(const std::function<std::vector<at::Tensor>()>& ask_loader) {
  try {
    return ask_loader();
  } catch (const BadSample&) {
    return {};
  } catch (const InputError& error) {
    const py::gil_scoped_acquire gil;
    py::set_error(py::module_::import("lockstep._fit_errors").attr("InputError"), error.what());
    throw py::error_already_set{};
  }
}

// A stream is read in a new loader.
std::vector<at::Tensor> ask(LoaderPool& pool, LoaderJob job, std::vector<std::uint64_t> numbers,
                            std::vector<at::Tensor> tensors) {
  const LoaderRequest request{job, std::move(numbers), std::move(tensors)};
  LoaderPool::Process reader;
  return reply_for_python(
      [&] { return job == LoaderJob::kReadStream ? pool.ask(reader, request) : pool.ask(request); });
}

std::vector<at::Tensor> load(LoaderPool& pool, std::int64_t source, const IndicesAndSeeds& wanted) {
  std::vector<Sample> samples;
  for (const auto& [index, seed] : wanted) samples.push_back({index, seed});
  return reply_for_python([&] { return pool.load(source, samples); });
}

void serve(int socket, const py::object& answer) {
  const py::gil_scoped_release without_gil;
  serve_loads(socket, [&](const LoaderRequest& request, BatchMemory& memory) {
    return call_python(
        [&] { return answer(request.job, request.numbers, request.tensors, &memory).cast<std::vector<at::Tensor>>(); });
  });
}

}  // namespace

void bind_fit(py::module_& module) {
  py::class_<Worker>(module, "Worker")
      .def(py::init())
      .def("run",
           [](Worker& worker, const std::string& name, std::map<std::string, std::string> keywords,
              std::vector<std::string> arguments, bool own_optimizer, bool has_tables, int supervisor,
              const py::object& make_task) {
             return worker.run(name, {std::move(keywords), std::move(arguments), own_optimizer, has_tables}, supervisor,
                               make_task);
           })
      .def("predict",
           [](Worker& worker, std::map<std::string, std::string> keywords, int supervisor,
              const py::object& make_share) { return worker.predict({std::move(keywords)}, supervisor, make_share); })
      .def("close", &Worker::close, py::call_guard<py::gil_scoped_release>());

  py::enum_<LoaderJob>(module, "LoaderJob")
      .value("LOAD", LoaderJob::kLoad)
      .value("PREFETCH", LoaderJob::kPrefetch)
      .value("READ_STREAM", LoaderJob::kReadStream)
      .value("COLLATE", LoaderJob::kCollate);
  py::class_<LoaderPool, std::shared_ptr<LoaderPool>>(module, "LoaderPool")
      .def("ask", &ask, py::call_guard<py::gil_scoped_release>())
      .def("load", &load, py::call_guard<py::gil_scoped_release>());
  py::class_<BatchMemory>(module, "BatchMemory")
      .def("empty", [](BatchMemory& memory, const std::vector<std::int64_t>& sizes, const at::Tensor& like) {
        return memory.empty(sizes, like.scalar_type());
      });
  py::class_<TensorFlags>(module, "TensorFlags")
      .def(py::init<std::vector<at::Tensor>>())
      .def("requires_grad", &TensorFlags::requires_grad);
  module.def("identities_of_values",
             [](const py::list& dicts) { return py::bytes{identities_of_values(dicts.ptr())}; });
  module.def("serve_loads", &serve);
  bind_tables(module);
}

}  // namespace lockstep
