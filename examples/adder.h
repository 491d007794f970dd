#pragma once

// Runs the LSTM of demo/adder.onnx, which has learnt to add two numbers digit by digit.

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <vector>

#include "vm/vm.h"

namespace adder {

/// A batch of one number, with its lowest digit first and zeros up to `width`.
inline supple::Tensor digits_of(const std::string& number, int64_t width) {
  std::vector<int64_t> digits(width);
  std::transform(number.rbegin(), number.rend(), digits.begin(), [](char c) { return c - '0'; });
  return supple::Tensor::of({1, width}, digits);
}

/// Prints the model's answer, and tells whether it is `sum`.
inline bool adds_up(supple::VM& vm, const std::string& a, const std::string& b,
                    const std::string& sum) {
  const int64_t width = std::max(std::ssize(a), std::ssize(b)) + 1;
  const supple::Tensor scores = vm.run({digits_of(a, width), digits_of(b, width)})[0];

  std::string answer;
  for (int64_t column = width - 1; column >= 0; --column) {
    const auto ten_scores = scores.values<float>().subspan(10 * column, 10);
    const auto digit = std::ranges::max_element(ten_scores) - ten_scores.begin();
    if (digit > 0 || !answer.empty() || column == 0) answer += std::to_string(digit);
  }
  fmt::print("{} + {} = {}: {}\n", a, b, answer, answer == sum ? "right" : "WRONG");
  return answer == sum;
}

}  // namespace adder
