#pragma once

#include <fmt/format.h>

#include "tests/lowering/compiled.h"
#include "transforms/state.h"

namespace supple::testing {

/// One layer of causal attention, with two query heads for each of its two cached heads.
inline Function decoder(const std::string& dtype = "f32") {
  return model(fmt::format(R"(
    fn main(x: {0}[b, s, 32], past_k: {0}[b, 2, t, 8], past_v: {0}[b, 2, t, 8],
            const_q: {0}[32, 32], const_k: {0}[32, 16], const_v: {0}[32, 16]) {{
      q1 = matmul(x, const_q)  q2 = reshape(q1, shape=[b, s, 2, 2, 8])
      q = transpose(q2, order=[0, 2, 3, 1, 4])
      k1 = matmul(x, const_k)  k2 = reshape(k1, shape=[b, s, 2, 8])
      k3 = transpose(k2, order=[0, 2, 1, 3])  k = concat(past_k, k3, axis=2)
      v1 = matmul(x, const_v)  v2 = reshape(v1, shape=[b, s, 2, 8])
      v3 = transpose(v2, order=[0, 2, 1, 3])  v = concat(past_v, v3, axis=2)
      k4 = reshape(k, shape=[b, 2, 1, t + s, 8])  keys = transpose(k4, order=[0, 1, 2, 4, 3])
      values = reshape(v, shape=[b, 2, 1, t + s, 8])
      scores = matmul(q, keys)
      all = iota(count=t + s)  last = slice(all, start=t, count=s)
      own = reshape(last, shape=[s, 1])  visible = less_equal(all, own)
      low = constant(value={0}[]{{-60000}})  masked = where(visible, scores, low)
      weights = softmax(masked)  mixed = matmul(weights, values)
      y1 = transpose(mixed, order=[0, 3, 1, 2, 4])  y = reshape(y1, shape=[b, s, 32])
      return y as y, k as present_k, v as present_v }})",
                           dtype));
}

/// Its input and output have the same axes as the decoder's.
inline Function lstm() {
  return model(R"(
    fn main(x: f32[b, s, 32], past_h: f32[b, 8], past_c: f32[b, 8], const_w: f32[40, 32]) {
      last_h, last_c, steps = loop i in s (h = past_h, c = past_c) {
        step = take(x, axis=1, index=i)  both = concat(step, h, axis=1)
        sums = matmul(both, const_w)  gates = sigmoid(sums)
        in = slice(gates, axis=1, count=8)  keep = slice(gates, axis=1, start=8, count=8)
        out = slice(gates, axis=1, start=16, count=8)  raw = slice(sums, axis=1, start=24, count=8)
        new = tanh(raw)  written = multiply(in, new)  kept = multiply(keep, c)
        c2 = add(kept, written)  squashed = tanh(c2)  h2 = multiply(out, squashed)
        yield h2, c2, h2
      }
      y = transpose(steps, order=[1, 0, 2])
      return y as y, last_h as present_h, last_c as present_c })");
}

inline Module stateful(const Module& module) {
  return with_state(module, {{"past_*", "present_*"}});
}

/// This processor, and the simulator if it is built.
inline std::vector<std::string> devices() {
  std::vector<std::string> targets = runnable_targets();
  std::erase_if(targets, [](const std::string& each) { return !each.empty() && each != "cuda"; });
  return targets;
}

inline std::string device_name(const ::testing::TestParamInfo<std::string>& info) {
  return info.param.empty() ? "cpu" : info.param;
}

/// Part of axis 1 of a tensor of three.
inline Tensor tokens(const Tensor& x, int64_t start, int64_t count) {
  const std::vector<int64_t>& shape = x.shape();
  Tensor part = Tensor::zeros(x.dtype(), {shape[0], count, shape[2]});
  const int64_t row = count * shape[2];
  for (int64_t i = 0; i < shape[0] * row; ++i)
    part.set_float(i, x.float_at((i / row * shape[1] + start) * shape[2] + i % row));
  return part;
}

/// What the interpreter gives for all of `x` in one call, from a state of zeros.
inline Tensors in_one_call(const Function& function, const Tensor& x) {
  Tensors inputs = random_inputs(function, {{"b", x.shape()[0]}, {"s", 0}, {"t", 0}});
  for (Tensor& input : inputs) input = Tensor::zeros(input.dtype(), input.shape());
  inputs[0] = x;
  return interpret(function, inputs);
}

inline Tensors read_all(const State& state) {
  Tensors tensors;
  for (const std::string& name : state.names()) tensors.push_back(state.read(name));
  return tensors;
}

}  // namespace supple::testing
