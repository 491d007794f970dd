#include "vm/c_api.h"

#include <gmock/gmock.h>

#include <future>

#include "tests/lowering/compiled.h"
#include "vm/format/file_format.h"

namespace supple::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class CApi : public ::testing::Test {
 protected:
  ~CApi() override {
    supple_vm_free(vm);
    supple_executable_free(executable);
  }

  void open(const char* text = R"(fn main(x: f32[n, 2], state: f32[2]) {
    y = add(x, state)  next = reduce_sum(y, axes=[0])  return y, next })") {
    std::string bytes;
    vm::write_program(compile(parse_module(text)).program(),
                      [&](std::string_view part) { bytes += part; });
    ASSERT_EQ(supple_load_bytes(bytes.data(), bytes.size(), &executable), SUPPLE_OK);
    std::ranges::fill(bytes, 0);
    ASSERT_EQ(supple_vm_create(executable, nullptr, &vm), SUPPLE_OK);
  }

  static std::string message(supple_status status) {
    return status == SUPPLE_ERROR ? supple_last_error() : "no error";
  }
  static std::span<float> floats(const supple_tensor& tensor, size_t count) {
    return {static_cast<float*>(tensor.data), count};
  }

  supple_executable* executable = nullptr;
  supple_vm* vm = nullptr;
  std::array<int64_t, 2> square{2, 2};
  std::array<float, 4> x{1, 2, 3, 4};
  std::array<float, 2> state{10, 20};
  std::array<supple_tensor, 2> inputs{
      {{SUPPLE_F32, 2, square.data(), x.data()}, {SUPPLE_F32, 1, square.data(), state.data()}}};
  std::array<supple_tensor, 2> outputs{};
};

TEST_F(CApi, CallsFunctionsWithAState) {
  open(R"(state log = longer
    fn note(x: f32[n, 2], log: f32[n, t]) { longer = concat(log, x, axis=1)
                                            return longer as longer }
    fn sum(log: f32[n, t]) { y = reduce_sum(log, axes=[1])  return y })");
  size_t count = 0;
  const supple_function* functions = supple_functions(executable, &count);
  ASSERT_EQ(count, 2);
  EXPECT_STREQ(functions[1].name, "sum");
  EXPECT_EQ(functions[1].input_count, 0);
  EXPECT_STREQ(supple_state_tensors(executable, &count)->name, "log");

  const char* name = "log";
  supple_state* log = nullptr;
  supple_state* twin = nullptr;
  ASSERT_EQ(supple_state_create(vm, &name, inputs.data(), 1, &log), SUPPLE_OK);
  ASSERT_EQ(supple_call(vm, "note", log, inputs.data(), 1, nullptr, 0), SUPPLE_OK);
  ASSERT_EQ(supple_state_copy(log, &twin), SUPPLE_OK);
  const std::array<int64_t, 2> rows{1, 0};
  ASSERT_EQ(supple_state_reorder(log, rows.data(), 2, -1), SUPPLE_OK);
  ASSERT_EQ(supple_state_truncate(log, 3), SUPPLE_OK);
  ASSERT_EQ(supple_state_read(log, name, outputs.data()), SUPPLE_OK);
  EXPECT_THAT(floats(outputs[0], 6), ElementsAre(3, 4, 3, 1, 2, 1));
  supple_tensor_free(outputs.data());
  ASSERT_EQ(supple_call_into(vm, "sum", twin, nullptr, 0, &inputs[1], 1), SUPPLE_OK);
  EXPECT_THAT(state, ElementsAre(6, 14));

  int64_t length = 0;
  ASSERT_EQ(supple_state_reset(twin), SUPPLE_OK);
  ASSERT_EQ(supple_state_length(twin, &length), SUPPLE_OK);
  EXPECT_EQ(length, 2);
  EXPECT_THAT(message(supple_call(vm, "sum", nullptr, nullptr, 0, outputs.data(), 1)),
              HasSubstr("needs a state"));
  EXPECT_THAT(message(supple_call(vm, "nope", log, nullptr, 0, outputs.data(), 1)),
              HasSubstr("no function \"nope\""));
  supple_state_free(log);
  supple_state_free(twin);
}

TEST_F(CApi, DescribesThePorts) {
  open();
  size_t count = 0;
  const supple_port* ports = supple_inputs(executable, &count);
  ASSERT_EQ(count, 2);
  EXPECT_STREQ(ports[0].name, "x");
  EXPECT_EQ(ports[0].dtype, SUPPLE_F32);
  EXPECT_THAT(std::vector(ports[0].shape, ports[0].shape + ports[0].rank), ElementsAre(-1, 2));
  EXPECT_STREQ(ports[0].symbols[0], "n");
  EXPECT_STREQ(supple_outputs(executable, &count)[1].name, "output_1");
}

TEST_F(CApi, AnOutputIsTheNextInputAndOutlivesTheVM) {
  open();
  supple_executable_free(std::exchange(executable, nullptr));
  ASSERT_EQ(supple_run(vm, inputs.data(), 2, outputs.data(), 2), SUPPLE_OK);
  supple_tensor_free(outputs.data());
  inputs[1] = outputs[1];
  ASSERT_EQ(supple_run(vm, inputs.data(), 2, outputs.data(), 2), SUPPLE_OK);
  supple_vm_free(std::exchange(vm, nullptr));
  EXPECT_THAT(floats(inputs[1], 2), ElementsAre(24, 46));
  EXPECT_THAT(floats(outputs[0], 4), ElementsAre(25, 48, 27, 50));
  for (supple_tensor& tensor : inputs) supple_tensor_free(&tensor);
  for (supple_tensor& tensor : outputs) supple_tensor_free(&tensor);
  EXPECT_EQ(inputs[0].data, x.data());
  EXPECT_EQ(inputs[1].data, nullptr);
}

TEST_F(CApi, WritesToTheCallersBuffers) {
  open();
  std::array<float, 4> y{};
  std::array<float, 2> next{};
  outputs = {
      {{SUPPLE_F32, 2, square.data(), y.data()}, {SUPPLE_F32, 1, square.data(), next.data()}}};
  ASSERT_EQ(supple_run_into(vm, inputs.data(), 2, outputs.data(), 2), SUPPLE_OK);
  EXPECT_THAT(y, ElementsAre(11, 22, 13, 24));
  EXPECT_THAT(next, ElementsAre(24, 46));
  outputs[1].data = state.data();
  EXPECT_THAT(message(supple_run_into(vm, inputs.data(), 2, outputs.data(), 2)),
              HasSubstr("overlap"));
}

TEST_F(CApi, MistakesAreNamedAndTheVMStillWorks) {
  open();
  const auto running = [&](const supple_tensor& first) {
    const std::array given{first, inputs[1]};
    return message(supple_run(vm, given.data(), 2, outputs.data(), 2));
  };
  EXPECT_THAT(running({99, 2, square.data(), x.data()}), HasSubstr("input \"x\": 99 is not"));
  EXPECT_THAT(running({SUPPLE_F32, 2, nullptr, x.data()}), HasSubstr("shape is null"));
  EXPECT_THAT(running({SUPPLE_F32, 2, square.data(), nullptr}), HasSubstr("data is null"));
  EXPECT_THAT(running({SUPPLE_I32, 2, square.data(), x.data()}), HasSubstr("i32"));
  EXPECT_THAT(message(supple_run(vm, inputs.data(), 1, outputs.data(), 2)), HasSubstr("1 input"));
  EXPECT_THAT(message(supple_run(vm, inputs.data(), 2, outputs.data(), 1)), HasSubstr("1 output"));
  EXPECT_THAT(message(supple_run(nullptr, nullptr, 0, nullptr, 0)), HasSubstr("\"vm\" is null"));
  EXPECT_EQ(outputs[0].owner, nullptr);

  EXPECT_EQ(running(inputs[0]), "no error");
  for (supple_tensor& tensor : outputs) supple_tensor_free(&tensor);
}

TEST_F(CApi, AFileIsMappedOnlyOnRequest) {
  const std::string path = ::testing::TempDir() + "c_api_mapped.supple";
  compile(model("fn main(x: f32[2]) { c = constant(value=f32[2]{1, 2})  y = add(x, c)  return y }"))
      .save(path);
  for (const auto load : {supple_load, supple_load_mmap}) {
    ASSERT_EQ(load(path.c_str(), &executable), SUPPLE_OK);
    const bool is_mapped = read_file("/proc/self/maps").find("c_api_mapped") != std::string::npos;
    EXPECT_EQ(is_mapped, load == supple_load_mmap);
    supple_executable_free(std::exchange(executable, nullptr));
  }
  std::filesystem::remove(path);
}

TEST_F(CApi, BadFilesAndOptionsAreRefused) {
  EXPECT_THAT(message(supple_load("absent.supple", &executable)), HasSubstr("absent.supple"));
  EXPECT_EQ(supple_load_bytes("nonsense", 8, &executable), SUPPLE_ERROR);
  EXPECT_EQ(executable, nullptr);
  open();
  supple_vm* other = nullptr;
  supple_vm_options options{};
  EXPECT_THAT(message(supple_vm_create(executable, &options, &other)),
              HasSubstr("SUPPLE_VM_OPTIONS"));
  options = SUPPLE_VM_OPTIONS;
  options.memory_limit = 1;
  ASSERT_EQ(supple_vm_create(executable, &options, &other), SUPPLE_OK);
  EXPECT_THAT(message(supple_run(other, inputs.data(), 2, outputs.data(), 2)),
              HasSubstr("memory limit"));
  supple_vm_free(other);
}

TEST_F(CApi, ALoopEndsWhenCancelledOrOutOfTime) {
  open(R"(fn main(x: f32[n, 2], state: f32[2]) {
    y = loop t in 4000000000000 (h = x) { next = tanh(h)  yield next }  return y })");
  auto call = std::async(std::launch::async, [&] {
    return message(supple_run(vm, inputs.data(), 2, outputs.data(), 1));
  });
  while (call.wait_for(std::chrono::milliseconds(5)) != std::future_status::ready)
    supple_cancel(vm);
  EXPECT_THAT(call.get(), HasSubstr("cancelled"));
  ASSERT_EQ(supple_set_time_limit(vm, 0.01), SUPPLE_OK);
  EXPECT_THAT(message(supple_run(vm, inputs.data(), 2, outputs.data(), 1)),
              HasSubstr("time limit"));
}

}  // namespace
}  // namespace supple::testing
