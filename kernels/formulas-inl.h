// The arithmetic that vector code, its scalar tails and CUDA threads share. `L` is OneLane, or Highway's Lanes. Every
// operation here is rounded as IEEE 754 says, and the build forbids fusing them, so all get the same bits.
//
// This file has no guard and no namespace: a template takes the instruction set of the place where it is defined, so it
// is included once for each, inside that set's namespace. Other code includes kernels/scalar.h.

// Flushes tiny values to zero, since decaying state would become denormal, on which a CPU is many times slower. The
// threshold is high enough that a product with a learning rate is not denormal either.
template <class L>
LOCKSTEP_FORMULA typename L::Values flushed(typename L::Values value) {
  return L::zero_if(L::abs(value) < L::all(0x1p-100F), value);
}

template <class L>
LOCKSTEP_FORMULA typename L::Values flushed_square(typename L::Values value) {
  value = L::zero_if(L::abs(value) < L::all(0x1p-50F), value);
  return value * value;
}

template <class L>
LOCKSTEP_FORMULA typename L::Values moved_towards(typename L::Values from, typename L::Values to, float share) {
  return flushed<L>(from + L::all(share) * (to - from));
}

template <class L>
LOCKSTEP_FORMULA void average_at(float* to, const float* average, const float* weights, std::size_t at, float share) {
  L::store(to + at, moved_towards<L>(L::load(average + at), L::load(weights + at), share));
}

// Advances the moments, and returns the new weights.
template <class L>
LOCKSTEP_FORMULA typename L::Values stepped(const UpdateTarget& target, std::size_t at, typename L::Values weights,
                                            typename L::Values gradient, const StepScalars& step) {
  if (step.optimizer == Optimizer::kAdamW) {
    const auto first = moved_towards<L>(L::load(target.first_moment + at), gradient, step.momentum);
    const auto second = flushed<L>(L::all(step.beta2) * L::load(target.second_moment + at) +
                                   L::all(step.one_minus_beta2) * flushed_square<L>(gradient));
    L::store(target.first_moment + at, first);
    L::store(target.second_moment + at, second);
    const auto denominator = L::sqrt(second) * L::all(step.second_moment_correction) + L::all(step.epsilon);
    return weights * L::all(step.weight_decay) - L::all(step.step_size) * (first / denominator);
  }
  auto direction = gradient + L::all(step.weight_decay) * weights;
  if (step.optimizer != Optimizer::kSgd) {
    const auto second = L::load(target.second_moment + at) + flushed_square<L>(direction);
    L::store(target.second_moment + at, second);
    direction = direction / (L::sqrt(second) + L::all(step.epsilon));
  } else if (target.first_moment != nullptr) {
    direction = flushed<L>(L::all(step.momentum) * L::load(target.first_moment + at) + direction);
    L::store(target.first_moment + at, direction);
  }
  return weights - L::all(step.step_size) * direction;
}

// `missed_share` is the weight that the average still owes to the old weights, for the steps that skipped this row.
template <class L>
LOCKSTEP_FORMULA void update_at(const UpdateTarget& target, std::size_t at, const float* gradient,
                                const StepScalars& step, float missed_share) {
  const auto before = L::load(target.weights + at);
  const auto after = flushed<L>(stepped<L>(target, at, before, L::load(gradient) * L::all(step.gradient_scale), step));
  L::store(target.weights + at, after);
  if (target.average == nullptr) return;
  auto average = L::load(target.average + at);
  if (missed_share != 0) average = moved_towards<L>(average, before, missed_share);
  L::store(target.average + at, moved_towards<L>(average, after, step.average_share));
}

// An element's part of what row-wise Adagrad adds to its row's sum.
template <class L>
LOCKSTEP_FORMULA typename L::Values squared_direction(const float* weights, const float* gradient,
                                                      const StepScalars& step) {
  return flushed_square<L>(L::load(gradient) * L::all(step.gradient_scale) +
                           L::all(step.weight_decay) * L::load(weights));
}

// Once its sum is known, a row takes a step of plain SGD at a rate of its own.
LOCKSTEP_FORMULA StepScalars step_of_row(StepScalars step, float sum) {
  step.optimizer = Optimizer::kSgd;
  step.step_size /= OneLane<float>::sqrt(sum) + step.epsilon;
  return step;
}

// `L` holds doubles. Returns whether every lane fitted; one that did not adds nothing.
template <class L>
LOCKSTEP_FORMULA bool add_fixed_point_at(std::int64_t* into, const float* from, const FixedPointScalars& format) {
  const auto rounded = L::round(L::load_floats(from) * L::all(format.scale));
  const auto fits = L::abs(rounded) < L::all(format.limit);
  L::add_as_integers(into, L::zero_unless(fits, rounded));
  return L::every(fits);
}
