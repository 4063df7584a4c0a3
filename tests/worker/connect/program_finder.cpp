// Stands in for a library or Python module that holds the launch code, so that a test can move it about.
#include "worker/connect/probe_process.h"

extern "C" const char* found_lockstep_program() {
  static const std::string found = lockstep::find_lockstep_program({});
  return found.c_str();
}
