#include "python/src/backend/backend.h"
#include "python/src/bindings.h"

// Repeats the declaration in torch's own bindings, whose header takes far longer to compile.
PYBIND11_DECLARE_HOLDER_TYPE(T, c10::intrusive_ptr<T>, true)

namespace lockstep {
namespace {

namespace py = pybind11;

// Stops the back end's threads first, since one that asks for the GIL while the interpreter exits kills the process.
void close_at_exit(const c10::intrusive_ptr<c10d::Backend>& backend) {
  py::module_::import("atexit").attr("register")(py::cpp_function{[weak = c10::weak_intrusive_ptr{backend}] {
    if (const auto alive = weak.lock()) {
      alive->abort();
      alive->shutdown();
    }
  }});
}

c10::intrusive_ptr<c10d::Backend> create(const c10::intrusive_ptr<c10d::Store>& store, int rank, int size,
                                         double timeout, bool tcp_only, bool startup_test) {
  c10::intrusive_ptr<c10d::Backend> made;
  {
    const py::gil_scoped_release unlocked;
    const auto owner = std::make_shared<c10::intrusive_ptr<c10d::Store>>(store);
    made = backend::make_backend({.store = {owner, store.get()},
                                  .rank = rank,
                                  .size = size,
                                  .timeout = Seconds{timeout},
                                  .tcp_only = tcp_only,
                                  .startup_test = startup_test});
  }
  close_at_exit(made);
  return made;
}

}  // namespace

void bind_backend(py::module_& module) { module.def("create_backend", &create); }

}  // namespace lockstep
