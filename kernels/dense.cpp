#include "kernels/dense.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace lockstep {

double SquareSum::value() const {
  if (bins.back() != 0) return std::numeric_limits<double>::infinity();
  constexpr int kBiasAndSignificandBits = 127 + 23;
  double sum = 0;
  for (int exponent = 0; exponent < 255; ++exponent) {
    sum += std::ldexp(static_cast<double>(bins[exponent]), std::max(exponent, 1) - kBiasAndSignificandBits);
  }
  return sum;
}

}  // namespace lockstep
