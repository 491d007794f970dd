// Modules of several functions, from the text form to the file.

#include <gmock/gmock.h>

#include "tests/lowering/modules/models.h"
#include "vm/format/file_format.h"

namespace supple::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

Function wide_layer(const std::string& rows, const std::string& activation) {
  return model(fmt::format(R"(fn main(x: f32[{}, 512], const_w: f32[512, 4096]) {{
    p = matmul(x, const_w)  h = {}(p)  y = softmax(h)  return y }})",
                           rows, activation));
}

Module pair_of_layers() {
  return Module().add("many", wide_layer("n", "relu")).add("one", wide_layer("1", "sin"));
}

size_t file_size(const Executable& executable) {
  size_t size = 0;
  vm::write_program(executable.program(), [&](std::string_view part) { size += part.size(); });
  return size;
}

class Modules : public ::testing::TestWithParam<std::string> {};

TEST_P(Modules, RunEachFunctionAndStoreItsWeightsOnce) {
  const Module module = pair_of_layers();
  const Executable executable = compile(module, options_for(GetParam()));
  EXPECT_THAT(executable.function_names(), ElementsAre("many", "one"));
  VM vm(executable);
  for (const char* name : {"one", "many", "one"}) {
    const Runner run = [&](const Tensors& inputs) { return vm[name].run(inputs); };
    EXPECT_TRUE(agrees_with_interpreter(module[name], run, {{{"n", 3}}}, 1e-4));
  }
  for (const Function& alone : module.functions)
    EXPECT_LT(file_size(executable), file_size(compile(alone, options_for(GetParam()))) * 21 / 20);
  EXPECT_EQ(take_device_fault(), "");
}

TEST_P(Modules, PrintParseAndCompileOnceLowered) {
  const Module module = stateful(Module().add("decode", decoder()).add("recur", lstm()));
  EXPECT_EQ(to_text(parse_module(to_text(module))), to_text(module));
  const std::string lowered = to_text(optimize(module, options_for(GetParam())));
  EXPECT_THAT(lowered, HasSubstr("state past_k = present_k along 2"));
  EXPECT_EQ(to_text(parse_module(lowered)), lowered);

  VM vm(compile(parse_module(lowered), options_for(GetParam())));
  State state = vm.new_state();
  const Tensor x = random_tensor(DType::F32, {2, 6, 32});
  for (const char* name : {"decode", "recur"}) vm[name](tokens(x, 0, 5), state);
  for (const char* name : {"decode", "recur"}) {
    EXPECT_TRUE(all_close(vm[name](tokens(x, 5, 1), state),
                          {tokens(in_one_call(module[name], x)[0], 5, 1)}));
  }
}

INSTANTIATE_TEST_SUITE_P(On, Modules, ::testing::ValuesIn(devices()), device_name);

TEST(Module, SharesOneArena) {
  VM vm(compile(Module().add("a", wide_layer("n", "relu")).add("b", wide_layer("n", "sin"))));
  const Tensor x = random_tensor(DType::F32, {64, 512});
  vm["a"](x);
  const int64_t held = vm.memory_usage().held_bytes;
  vm["b"](x);
  EXPECT_GT(held, 0);
  EXPECT_EQ(vm.memory_usage().held_bytes, held);
}

TEST(Module, OfOneFunctionIsMainWhateverItsName) {
  const Tensor x = random_tensor(DType::F32, {1, 512});
  VM vm(compile(Module().add("only", wide_layer("1", "sin"))));
  EXPECT_TRUE(all_close(vm["main"](x), vm["only"](x), 0));
  EXPECT_TRUE(all_close(vm(x), vm["only"](x), 0));
  EXPECT_THAT(error_of([&] { VM(compile(pair_of_layers()))(x); }), HasSubstr("\"many\", \"one\""));
}

TEST(Module, TakesOptionsForTheFunctionsThatHaveTheirSymbols) {
  CompileOptions options;
  options.ranges["n"] = {.high = 4};
  VM vm(compile(pair_of_layers(), options));
  EXPECT_EQ(vm["one"](random_tensor(DType::F32, {1, 512})).size(), 1);
  EXPECT_THROW(vm["many"](random_tensor(DType::F32, {5, 512})), Error);
  options.ranges["m"] = {.high = 4};
  EXPECT_THAT(error_of([&] { compile(pair_of_layers(), options); }), HasSubstr("\"m\""));
}

TEST(Module, NamesItsMistakes) {
  const auto pairing = [](const char* input, const char* output) {
    return error_of([&] { with_state(lstm(), {{input, output}}); });
  };
  EXPECT_THAT(pairing("old_*", "present_*"), HasSubstr("there is no such input"));
  EXPECT_THAT(pairing("past_*", "new_*"), HasSubstr("there is no output \"new_"));
  EXPECT_THAT(pairing("past_*", "present_h"), HasSubstr("the same number of stars"));
  EXPECT_THAT(pairing("past_h", "y"), HasSubstr("but input \"past_h\" is f32[b, 8]"));
  EXPECT_THAT(error_of([] { pair_of_layers().add("one", lstm()); }), HasSubstr("two functions"));
  EXPECT_THAT(error_of([] { parse_function(to_text(Module().add("a", lstm()).add("b", lstm()))); }),
              HasSubstr("module"));
}

}  // namespace
}  // namespace supple::testing
