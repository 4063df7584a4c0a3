#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

#include "base/random.h"
#include "kernels/device.h"

namespace lockstep {
namespace {

std::vector<float> uniform_values(std::size_t count, Random& random) {
  std::vector<float> values(count);
  for (float& value : values) value = static_cast<float>(2 * random.unit() - 1);
  return values;
}

std::vector<UpdateRule> every_rule() {
  const Averaging averaging{.decay = 0.6};
  return {{Optimizer::kSgd, 0.5, 0.1, 0.01, 0, 0, 0, 1, averaging},
          {Optimizer::kSgd, 0.5, 0.1, 0.01, 0.9, 0, 0, 1, averaging},
          {Optimizer::kAdamW, 0.5, 0.01, 0.1, 0.9, 0.999, 1e-3, 1, averaging},
          {Optimizer::kAdagrad, 0.5, 0.1, 0.01, 0, 0, 1e-3, 1, averaging}};
}

struct State {
  explicit State(const std::vector<float>& start, std::size_t rows = 0)
      : weights(start), first(start.size()), second(start.size()), average(start), until(rows) {}

  UpdateTarget target(const UpdateRule& rule) {
    return {weights.data(), rule.momentum != 0 ? first.data() : nullptr,
            has_second_moment(rule.optimizer) ? second.data() : nullptr, average.data(), until.data()};
  }

  std::vector<float> weights, first, second, average;
  std::vector<std::int64_t> until;
};

// One element, by the formulas in PyTorch's manual.
struct Reference {
  void step(double gradient, const UpdateRule& rule) {
    gradient *= rule.gradient_scale;
    if (rule.optimizer == Optimizer::kAdamW) {
      const auto t = static_cast<double>(rule.step);
      weight -= rule.learning_rate * rule.weight_decay * weight;
      first = rule.momentum * first + (1 - rule.momentum) * gradient;
      second = rule.beta2 * second + (1 - rule.beta2) * gradient * gradient;
      weight -= rule.learning_rate * first / (1 - std::pow(rule.momentum, t)) /
                (std::sqrt(second / (1 - std::pow(rule.beta2, t))) + rule.epsilon);
      return;
    }
    gradient += rule.weight_decay * weight;
    first = rule.momentum * first + gradient;
    second += gradient * gradient;
    weight -= rule.learning_rate *
              (rule.optimizer == Optimizer::kSgd ? first : gradient / (std::sqrt(second) + rule.epsilon));
  }

  void take_average(Averaging averaging) {
    const auto t = static_cast<double>(averaging.updates);
    const double kept = std::min(averaging.decay, t / (t + 9));
    average = kept * average + (1 - kept) * weight;
  }

  double weight = 0, average = 0, first = 0, second = 0;
};

std::vector<Reference> references(const std::vector<float>& start) {
  std::vector<Reference> all;
  all.reserve(start.size());
  for (const float weight : start) all.push_back({weight, weight});
  return all;
}

void expect_near(const std::vector<float>& weights, const std::vector<float>& average,
                 const std::vector<Reference>& expected) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    ASSERT_NEAR(weights[i], expected[i].weight, 1e-5) << i;
    ASSERT_NEAR(average[i], expected[i].average, 1e-5) << i;
  }
}

class Update : public testing::Test {
 protected:
  std::unique_ptr<Device> device = make_cpu_device();
  UpdateKernels& kernels = device->updates();
  Random random{7};
};

TEST_F(Update, FollowsPyTorchsRules) {
  for (UpdateRule rule : every_rule()) {
    for (const std::size_t count : {0, 1, 16, 131}) {
      State state{uniform_values(count, random)};
      std::vector<Reference> expected = references(state.weights);
      for (rule.averaging.updates = 1, rule.step = 1; rule.averaging.updates <= 30; ++rule.averaging.updates) {
        if (rule.averaging.updates % 4 == 0) {
          kernels.update_average(state.average.data(), state.weights.data(), count, rule.averaging);
        } else {
          const auto gradient = uniform_values(count, random);
          kernels.update(state.target(rule), gradient.data(), count, rule);
          for (std::size_t i = 0; i < count; ++i) expected[i].step(gradient[i], rule);
          ++rule.step;
        }
        for (Reference& each : expected) each.take_average(rule.averaging);
      }
      expect_near(state.weights, state.average, expected);
    }
  }
}

TEST_F(Update, RowwiseAdagradKeepsTheMeanSquareOfARow) {
  const UpdateRule rule{Optimizer::kRowwiseAdagrad, 0.5, 0.1, 0.01, 0, 0, 1e-3};
  for (const std::size_t width : {1, 19, 64, 100}) {
    std::vector<float> weights = uniform_values(2 * width, random);
    std::vector<double> expected{weights.begin(), weights.end()};
    std::vector<float> sums(2);
    double sum = 0;
    const std::int64_t one = 1;
    for (int step = 0; step < 10; ++step) {
      const auto gradient = uniform_values(width, random);
      kernels.update_rows({weights.data(), nullptr, sums.data()}, {&one, gradient.data(), &one, 1},
                          static_cast<std::int64_t>(width), rule);
      const auto direction = [&](std::size_t at) { return (0.5 * gradient[at]) + (0.01 * expected[width + at]); };
      for (std::size_t at = 0; at < width; ++at) sum += direction(at) * direction(at) / static_cast<double>(width);
      for (std::size_t at = 0; at < width; ++at) expected[width + at] -= 0.1 * direction(at) / (std::sqrt(sum) + 1e-3);
    }
    for (std::size_t at = 0; at < 2 * width; ++at) ASSERT_NEAR(weights[at], expected[at], 1e-5) << width;
    EXPECT_EQ(sums[0], 0);
    EXPECT_NEAR(sums[1], sum, 1e-5);
  }
}

// Row r is touched once in r * r + 1 steps, and the last row never. With a decay of 0.9 the ramp ends at update 81.
TEST_F(Update, LazyRowAverageEqualsTheEagerOne) {
  constexpr std::int64_t kRows = 12;
  constexpr std::int64_t kWidth = 19;
  for (UpdateRule rule : every_rule()) {
    for (const double decay : {0.0, 0.05, 0.9, 0.9999, 1.0}) {
      State state{uniform_values(kRows * kWidth, random), kRows};
      std::vector<Reference> expected = references(state.weights);
      for (rule.step = 1; rule.step <= 130; ++rule.step) {
        rule.averaging = {decay, rule.step};
        std::vector<std::int64_t> ids;
        for (std::int64_t id = kRows - 2; id >= 0; --id) {
          if ((rule.step + id) % (id * id + 1) == 0) ids.push_back(id);
        }
        const auto count = static_cast<std::int64_t>(ids.size());
        const auto gradient = uniform_values(count * kWidth, random);
        kernels.update_rows(state.target(rule), {ids.data(), gradient.data(), &count, kRows}, kWidth, rule);
        for (std::int64_t i = 0; i < count * kWidth; ++i) {
          expected[ids[i / kWidth] * kWidth + i % kWidth].step(gradient[i], rule);
        }
        for (Reference& each : expected) each.take_average(rule.averaging);
        if (rule.step % 43 != 0) continue;
        std::vector<float> average(kRows * kWidth);
        kernels.read_row_averages(average.data(), state.target(rule), {kRows, kWidth}, rule.averaging);
        expect_near(state.weights, average, expected);
      }
    }
  }
}

TEST_F(Update, AnAverageCatchesUpOverAnyGap) {
  State state{{3.0F}, 1};
  state.average[0] = 1;
  state.until[0] = 1'000'000'000;
  float average = 0;
  kernels.read_row_averages(&average, state.target({}), {1, 1}, {0.99999, 1'000'100'000});
  EXPECT_NEAR(average, 3 - 2 * std::pow(0.99999, 100'000), 1e-6);
  kernels.read_row_averages(&average, state.target({}), {1, 1}, {0.99999, std::int64_t{1} << 60});
  EXPECT_EQ(average, 3);
}

TEST_F(Update, DecayingStateEndsAtZeroAndIsNeverDenormal) {
  const std::vector<float> no_gradient(19);
  State state{std::vector<float>(19, 1)};
  state.first = state.second = state.weights;
  UpdateRule rule{Optimizer::kAdamW, 1, 0.5, 1, 0.5, 0.5, 1e-8, 1, {.decay = 0.5}};
  const std::array parts{&state.weights, &state.first, &state.second, &state.average};
  for (; rule.step < 300; ++rule.step) {
    rule.averaging.updates = rule.step;
    kernels.update(state.target(rule), no_gradient.data(), 19, rule);
    for (const auto* part : parts) {
      for (const float value : *part) ASSERT_NE(std::fpclassify(value), FP_SUBNORMAL);
    }
  }
  for (const auto* part : parts) EXPECT_EQ(*part, no_gradient);
}

TEST_F(Update, DoesNotHideANan) {
  for (const UpdateRule& rule : every_rule()) {
    State state{uniform_values(19, random)};
    std::vector<float> gradient(19);
    gradient[2] = gradient[18] = std::numeric_limits<float>::quiet_NaN();
    kernels.update(state.target(rule), gradient.data(), 19, rule);
    for (std::size_t i = 0; i < 19; ++i) EXPECT_EQ(std::isnan(state.weights[i]), i == 2 || i == 18);
  }
}

}  // namespace
}  // namespace lockstep
