// Winograd's transforms along one axis: of the weights, of the inputs, and of their products.

#include "lowering/cpu/winograd/minimal_filter.h"

#include <algorithm>
#include <cmath>

namespace supple {
namespace {

struct Summand {
  double scale;
  Expr value;
};

/// Starts with a term that needs no multiplication, so that each other is one multiply-add.
Expr weighted_sum(std::vector<Summand> terms) {
  std::ranges::stable_partition(terms, [](const Summand& term) { return term.scale == 1; });
  Expr sum;
  for (const auto& [scale, value] : terms) {
    if (scale == 0) continue;
    if (sum && scale == -1) {
      sum = sum - value;
      continue;
    }
    const Expr term = scale == 1 ? value : value * literal(value.dtype(), scale);
    sum = sum ? sum + term : term;
  }
  return sum;
}

/// Over every second input, from `first` on.
Expr alternate_sum(const std::vector<double>& scales, const Exprs& inputs, size_t first) {
  std::vector<Summand> terms;
  for (size_t i = first; i < scales.size(); i += 2) terms.push_back({scales[i], inputs[i]});
  return weighted_sum(terms);
}

}  // namespace

MinimalFilter::MinimalFilter(int64_t outputs, int64_t taps) : outputs_(outputs), taps_(taps) {
  if (size() != 4 && size() != most_size) internal_error("no filter has size {}", size());
  // Near reciprocals keep the transforms well conditioned, and these have exact powers.
  points_ = size() == 4 ? std::vector{0.0, 1.0, -1.0} : std::vector{0.0, 0.625, -0.625, 1.5, -1.5};
}

std::vector<double> MinimalFilter::polynomial_without(int64_t skipped) const {
  std::vector<double> product{1};
  for (int64_t i = 0; i < points_.size(); ++i) {
    if (i == skipped) continue;
    product.insert(product.begin(), 0);
    for (size_t j = 0; j + 1 < product.size(); ++j) product[j] -= points_[i] * product[j + 1];
  }
  return product;
}

double MinimalFilter::weight(int64_t factor, int64_t tap) const {
  if (factor == points_.size()) return tap == taps_ - 1 ? 1 : 0;
  double value = std::pow(points_[factor], tap);
  for (const double other : points_) {
    if (other != points_[factor]) value /= points_[factor] - other;
  }
  return value;
}

Exprs MinimalFilter::transform_inputs(const Exprs& inputs) const {
  Exprs factors{alternate_sum(polynomial_without(0), inputs, 0)};
  for (int64_t i = 1; i < points_.size(); i += 2) {
    // The polynomials of opposite points differ only in the sign of their odd terms.
    const Expr even = alternate_sum(polynomial_without(i), inputs, 0);
    const Expr odd = alternate_sum(polynomial_without(i), inputs, 1);
    factors.insert(factors.end(), {even + odd, even - odd});
  }
  factors.push_back(alternate_sum(polynomial_without(-1), inputs, 1));
  return factors;
}

Exprs MinimalFilter::transform_products(const Exprs& products) const {
  Exprs results;
  for (int64_t power = 0; power < outputs_; ++power) {
    std::vector<Summand> terms;
    if (power == 0) terms.push_back({1, products.front()});
    if (power == outputs_ - 1) terms.push_back({1, products.back()});
    for (int64_t i = 1; i < points_.size(); i += 2) {
      terms.push_back({std::pow(points_[i], power), power % 2 == 0
                                                        ? products[i] + products[i + 1]
                                                        : products[i] - products[i + 1]});
    }
    results.push_back(weighted_sum(terms));
  }
  return results;
}

}  // namespace supple
