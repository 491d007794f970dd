#include <gmock/gmock.h>

#include <cmath>
#include <set>

#include "ir/ops.h"
#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

const char* const tagger = R"(
  fn main(ids: i64[n, m], const_table: f32[4, 24], const_w: f32[24, 40], const_r: f32[40, 40]) {
    words = gather(const_table, ids)  x = matmul(words, const_w)
    zero = constant(value=f32[]{0})  start = expand(zero, shape=[n, 40])
    last, steps = loop t in m (h = start) {
      step = take(x, axis=1, index=t)  recalled = matmul(h, const_r)  sum = add(step, recalled)
      next = tanh(sum)  yield next, next
    }
    rows = reshape(steps, shape=[m*n, 40])  y = softmax(rows, axis=1)
    return y })";

Buckets buckets(bool pad) {
  Buckets result{{{"n", {1, 4}}, {"m", {5}}}, pad};
  if (pad) result.pad_values["ids"] = 1000;
  return result;
}

/// The origins of the kernels that one call launches.
std::set<std::string> launched(VM& vm, const Function& function, const SymbolValues& sizes) {
  vm.set_profiling(true);
  vm.run(random_inputs(function, sizes));
  std::set<std::string> origins;
  for (size_t i = 0; i < vm.profile().size(); ++i) {
    if (vm.profile()[i].calls > 0) origins.insert(vm.executable().program().kernels[i].origin);
  }
  return origins;
}

/// Of the matrices. A variant may also fold something small of its own, such as an initial state.
int64_t weight_bytes(const Executable& executable) {
  int64_t bytes = 0;
  for (const Tensor& weight : executable.program().weights) {
    if (weight.size() >= 24 * 40) bytes += weight.bytes();
  }
  return bytes;
}

/// Counts the kernels that stand in the variants, outside of the branches that pad and trim.
int64_t expect_static_kernels(const Block& block, bool in_variant) {
  int64_t kernels = 0;
  for (const Binding& binding : block.bindings) {
    if (binding.origin == "padding" || binding.origin == "trimming") continue;
    if (in_variant && binding.op.is<ops::CallKernel>()) {
      ++kernels;
      for (const std::string& name : binding.op.symbols())
        EXPECT_TRUE(name.starts_with("_t")) << name;
      for (const Var& result : binding.results) EXPECT_TRUE(static_shape(result.tensor().shape));
    }
    for (const auto& inner : binding.blocks) {
      const bool starts_variant = binding.origin == "buckets" && inner == binding.blocks[0];
      kernels += expect_static_kernels(*inner, in_variant || starts_variant);
    }
  }
  return kernels;
}

TEST(CompiledBuckets, AreStaticAndShareTheSignatureAndTheWeights) {
  const Function function = model(tagger);
  const Executable plain = compile(function);
  for (const bool pad : {false, true}) {
    SCOPED_TRACE(pad);
    int64_t kernels = 0;
    const auto inspect = [&](const std::string& pass, const Function& after, double) {
      verify(after);
      if (pass == "schedule") kernels = expect_static_kernels(*after.body, false);
    };
    const Executable executable =
        compile(function, {.buckets = buckets(pad), .after_pass = inspect});
    EXPECT_GE(kernels, 6);
    EXPECT_EQ(executable.program().function().outputs()[0].type_text(), "f32[m*n, 40]");
    EXPECT_EQ(weight_bytes(executable), weight_bytes(plain));

    VM vm(executable);
    const Runner run = [&](const Tensors& inputs) { return vm.run(inputs); };
    Settings settings = size_grid(function, {0, 1, 2, 4, 5, 6});
    settings.push_back({{"n", 1}, {"m", 5}});
    EXPECT_TRUE(agrees_with_interpreter(function, run, settings, 1e-4));
  }
}

TEST(CompiledBuckets, OnlyACallBetweenBucketsIsPadded) {
  const Function function = model("fn main(x: f32[n, 3]) { y = exp(x) @ \"model\"  return y }");
  VM vm(compile(function, {.buckets = {{{"n", {4}}}, true, {{"x", NAN}}}}));
  EXPECT_THAT(launched(vm, function, {{"n", 3}}), ::testing::IsSupersetOf({"model", "padding"}));
  EXPECT_THAT(launched(vm, function, {{"n", 4}}), ElementsAre("model"));
  EXPECT_THAT(launched(vm, function, {{"n", 5}}), ElementsAre("model"));
}

TEST(CompiledBuckets, ARangeIsCheckedAndLeavesTheSignatureAlone) {
  const Function function = model("fn main(x: f32[n, 3]) { y = exp(x)  return y }");
  for (const bool pad : {false, true}) {
    VM vm(compile(function, {.ranges = {{"n", {1, 4}}}, .buckets = {{{"n", {1, 2, 4}}}, pad}}));
    EXPECT_EQ(vm.executable().program().function().outputs()[0].type_text(), "f32[n, 3]");
    const Runner run = [&](const Tensors& inputs) { return vm.run(inputs); };
    EXPECT_TRUE(agrees_with_interpreter(function, run, size_grid(function, {1, 2, 3, 4})));
    EXPECT_THAT(error_of([&] { run(random_inputs(function, {{"n", 5}})); }),
                HasSubstr("input \"x\" has n = 5, outside its declared range 1..4"));
  }
}

TEST(CompiledBuckets, ALoopMayBeUnableToRunAtTheFirstSizes) {
  // In the bucket the sum can't be typed for the first `s`, but the inner loop then has no trips.
  const Function function = model(R"(fn main(x: f32[n], w: f32[4], steps: f32[m]) {
    y = loop t in m (s = x) {
      sum = loop u in t (so_far = w) { next = add(so_far, s)  yield next }
      yield sum
    }
    return y })");
  VM vm(compile(function, {.buckets = {{{"n", {2}}}}}));
  for (const int64_t trips : {0, 1, 3}) {
    const Tensors inputs = random_inputs(function, {{"n", 2}, {"m", trips}});
    EXPECT_TRUE(vm.run(inputs)[0].identical(interpret(function, inputs)[0])) << trips;
  }
}

}  // namespace
}  // namespace supple::testing
