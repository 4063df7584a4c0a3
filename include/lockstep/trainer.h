// The public header of Lockstep::trainer: implement Task, and call run_worker() from main.
#pragma once

#include "base/error.h"
#include "base/random.h"
#include "worker/job/worker.h"
#include "worker/task/assets.h"
#include "worker/task/bad_sample.h"
#include "worker/task/module_tensors.h"
#include "worker/task/pictures.h"
#include "worker/task/ranking.h"
#include "worker/task/table.h"
