#pragma once

#include <gmock/gmock.h>

#include <map>

#include "ir/rewriter.h"
#include "lowering/driver.h"
#include "lowering/list_code.h"
#include "lowering/llvm/native_code.h"
#include "tests/harness/codes.h"
#include "tests/lowering/compiled.h"
#include "tests/random/emulator.h"

/// Quantized and 16-bit models, and a way to run them as they are compiled for any processor.
namespace supple::testing {

using Constants = std::map<std::string, Tensor>;

/// The function with these parameters and this body, which may use the constants by their names.
inline Function model_with(const Constants& constants, std::string parameters,
                           const std::string& body) {
  for (const auto& [name, value] : constants)
    parameters += fmt::format(", {}: {}", name, value.to_string());
  const Function function = parse_function(fmt::format("fn main({}) {{ {} }}", parameters, body));
  BlockBuilder b;
  Vars args;
  for (const Var& param : function.body->params) {
    const auto constant = constants.find(param.name());
    args.push_back(constant != constants.end() ? b.constant(constant->second)
                                               : b.parameter(param.name(), param.tensor()));
  }
  Rewriter copier(b, [](Rewriter&, const Call&) -> Replacement { return unchanged; });
  return b.finish(copier.inline_block(*function.body, args));
}

/// `(x - xz) op (w - wz)` in i32, for a parameter `x` of that type. The zero points default to 0.
inline Function integer_model(const std::string& x, Constants constants,
                              const std::string& op = "matmul(a, b)") {
  for (const char* zero : {"xz", "wz"}) constants.emplace(zero, Tensor::scalar<uint8_t>(0));
  return model_with(constants, "x: " + x, R"(
    x32 = cast(x, to=i32)  xz32 = cast(xz, to=i32)  a = subtract(x32, xz32)
    w32 = cast(w, to=i32)  wz32 = cast(wz, to=i32)  b = subtract(w32, wz32)
    y = )" + op + " return y");
}

/// An integer tensor whose elements are all `value`.
inline Tensor all_codes(DType dtype, std::vector<int64_t> shape, int64_t value) {
  return random_codes(dtype, std::move(shape), value, value);
}

inline bool runs_here(const Target& target) {
  return target.triple.starts_with(host_architecture()) &&
         std::ranges::all_of(target.features, [](const std::string& feature) {
           return std::ranges::count(host_features(), feature) > 0;
         });
}

/// Compiles for the options' processor. Its code runs on this one if that has the features, and
/// else under the emulator if it is for AArch64. Otherwise the same kernels get code for this
/// processor, in which portable arithmetic stands in for the instructions that it lacks.
inline Runner runner_for(const Function& function, const CompileOptions& options) {
  const Target target = target_for(options);
  if (!runs_here(target) && target.triple.starts_with("aarch64") && can_run_aarch64()) {
    return [executable = compile(function, options)](const Tensors& inputs) {
      return run_on_aarch64(executable, inputs);
    };
  }
  const auto vm = std::make_shared<VM>(
      runs_here(target) ? compile(function, options) : compile(optimize(function, options)),
      VMOptions{.threads = 2});
  return [vm](const Tensors& inputs) {
    Tensors guarded;
    for (const Tensor& input : inputs) guarded.push_back(fenced(input, true));
    return vm->run(guarded);
  };
}

/// It has `vpmaddubsw`, which saturates, and no instruction that is faster.
inline const CompileOptions avx2{.cpu = "x86-64-v3"};

/// Compares with the interpreter, for each of several values of the only parameter.
inline ::testing::AssertionResult is_right_for(const Function& function, const Tensors& values,
                                               const CompileOptions& options = avx2,
                                               double tolerance = 2e-5) {
  const Runner run = runner_for(function, options);
  for (size_t i = 0; i < values.size(); ++i) {
    auto same = all_close(run({values[i]}), interpret(function, {values[i]}), tolerance);
    if (!same) return same << fmt::format(" (input {}, {}, for {})", i, values[i], options.cpu);
  }
  return ::testing::AssertionSuccess();
}

/// The function once the last of the passes for narrow types has run.
inline Function narrowed(const Function& function, CompileOptions options = avx2) {
  options.pipeline = Pipeline::standard().until("narrow-weights");
  return optimize(function, options);
}

inline std::string narrowed_text(const Function& function, const CompileOptions& options = avx2) {
  return to_text(narrowed(function, options), {.most_elements = 4});
}

/// Whether the kernel tests its rows for bytes that would saturate a sum of pairs.
inline bool tests_its_rows(const Function& function) {
  const std::string text = narrowed_text(function);
  return text.find("pairs_u8_i8") != std::string::npos && text.find("select(") != std::string::npos;
}

}  // namespace supple::testing
