// The CPU's optimizer steps. Included once for each instruction set, inside a namespace that has the formulas and
// `Lanes<T>`.

// Updates target[first, first + count).
LOCKSTEP_FORMULA void update_range(const UpdateTarget& target, std::size_t first, const float* gradient,
                                   std::size_t count, const StepScalars& step, float missed_share) {
  using L = Lanes<float>;
  std::size_t i = 0;
  for (; i + L::kCount <= count; i += L::kCount) update_at<L>(target, first + i, gradient + i, step, missed_share);
  for (; i < count; ++i) update_at<OneLane<float>>(target, first + i, gradient + i, step, missed_share);
}

inline void average_range(float* to, const float* average, const float* weights, std::size_t count, float share) {
  using L = Lanes<float>;
  std::size_t at = 0;
  for (; at + L::kCount <= count; at += L::kCount) average_at<L>(to, average, weights, at, share);
  for (; at < count; ++at) average_at<OneLane<float>>(to, average, weights, at, share);
}

// Sums in the order of scalar::kSquareLanes, as a warp does.
LOCKSTEP_FORMULA float mean_squared_direction(const float* weights, const float* gradient, std::size_t width,
                                              const StepScalars& step) {
  using L = Lanes<float>;
  float lanes[scalar::kSquareLanes] = {};
  std::size_t at = 0;
  for (; at + L::kCount <= width; at += L::kCount) {
    float* const sums = lanes + at % scalar::kSquareLanes;
    L::store(sums, L::load(sums) + squared_direction<L>(weights + at, gradient + at, step));
  }
  for (; at < width; ++at) {
    lanes[at % scalar::kSquareLanes] += squared_direction<OneLane<float>>(weights + at, gradient + at, step);
  }
  return fold_lanes<scalar::kSquareLanes / 2>(lanes) / static_cast<float>(width);
}

// Rows lie at random in a table far larger than the caches. The hardware's prefetcher takes over within a long row.
LOCKSTEP_FORMULA void prefetch_row(const UpdateTarget& target, std::int64_t id, std::int64_t width, bool rowwise) {
  constexpr std::int64_t kFloatsInLine = 16;
  const std::int64_t floats = std::min(width, 8 * kFloatsInLine);
  if (rowwise) __builtin_prefetch(target.second_moment + id, 1);
  float* const squares = rowwise ? nullptr : target.second_moment;
  for (const float* table : {target.weights, target.first_moment, squares, target.average}) {
    if (table == nullptr) continue;
    for (std::int64_t at = 0; at < floats; at += kFloatsInLine) __builtin_prefetch(table + id * width + at, 1);
  }
  if (target.average != nullptr) __builtin_prefetch(target.averaged_until + id, 1);
}

class Updates final : public UpdateKernels {
 public:
  void update(const UpdateTarget& target, const float* gradient, std::size_t count, const UpdateRule& rule) override {
    update_range(UpdateTarget{target}, 0, gradient, count, StepScalars{rule}, 0);
  }

  void update_average(float* average, const float* weights, std::size_t count, Averaging averaging) override {
    average_range(average, average, weights, count, share_of_last_update(averaging));
  }

  void update_rows(const UpdateTarget& target, const Rows& gradient, std::int64_t width,
                   const UpdateRule& rule) override {
    if (gradient.capacity == 0) return;
    constexpr std::int64_t kRowsAhead = 6;
    const StepScalars step{rule};
    const AverageSchedule schedule{rule.averaging.decay};
    const bool rowwise = rule.optimizer == Optimizer::kRowwiseAdagrad;
    for (std::int64_t row = 0, count = *gradient.count; row < count; ++row) {
      if (row + kRowsAhead < count) prefetch_row(target, gradient.ids[row + kRowsAhead], width, rowwise);
      const std::int64_t id = gradient.ids[row];
      float missed_share = 0;
      if (target.average != nullptr) {
        missed_share = schedule.share(target.averaged_until[id], rule.averaging.updates - 1);
        target.averaged_until[id] = rule.averaging.updates;
      }
      const auto first = static_cast<std::size_t>(id * width);
      const auto length = static_cast<std::size_t>(width);
      const float* const values = static_cast<const float*>(gradient.values) + row * width;
      if (rowwise) target.second_moment[id] += mean_squared_direction(target.weights + first, values, length, step);
      update_range(target, first, values, length, rowwise ? step_of_row(step, target.second_moment[id]) : step,
                   missed_share);
    }
  }

  void read_row_averages(float* to, const UpdateTarget& target, TableShape table, Averaging averaging) override {
    const AverageSchedule schedule{averaging.decay};
    for (std::int64_t row = 0; row < table.rows; ++row) {
      const std::int64_t first = row * table.width;
      average_range(to + first, target.average + first, target.weights + first, static_cast<std::size_t>(table.width),
                    schedule.share(target.averaged_until[row], averaging.updates));
    }
  }
};
