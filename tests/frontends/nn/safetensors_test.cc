#include <gmock/gmock.h>
#include <sys/resource.h>
#include <unistd.h>

#include "frontends/nn/nn.h"
#include "ir/interpreter.h"
#include "support/host/file.h"
#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

std::string file_of(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + header + data;
}

nn::StateDict read(const std::string& content) {
  const std::string path =
      ::testing::TempDir() + ::testing::UnitTest::GetInstance()->current_test_info()->name();
  write_file(path, content);
  const std::shared_ptr<void> remover(nullptr, [&](void*) { std::filesystem::remove(path); });
  return nn::read_safetensors(path);
}

std::string refusal(const std::string& entry, const std::string& data = "12345678") {
  return error_of([&] { read(file_of(R"({"w":)" + entry + "}", data)); });
}

TEST(Safetensors, ReadsTensorsAtAnyAlignment) {
  const nn::StateDict tensors = read(file_of(
      R"({"__metadata__":{"a":"b"},"odd":{"dtype":"U8","shape":[],"data_offsets":[0,1]},
          "pair":{"dtype":"I16","shape":[2,1],"data_offsets":[1,5]},
          "none":{"dtype":"BF16","shape":[0,3],"data_offsets":[5,5]}})",
      std::string("\x07\x01\x00\x00\x01", 5)));
  EXPECT_EQ(tensors.size(), 3);
  EXPECT_TRUE(tensors.at("odd").identical(Tensor::scalar<uint8_t>(7)));
  EXPECT_TRUE(tensors.at("pair").identical(Tensor::of<int16_t>({2, 1}, {1, 256})));
  EXPECT_EQ(tensors.at("none").to_string(), "bf16[0, 3]");
}

TEST(Safetensors, TensorsOutliveTheContentOfTheirFile) {
  const std::string path = ::testing::TempDir() + "overwritten.safetensors";
  const Tensor weight = Tensor::of<float>({2}, {1, 2});
  nn::write_safetensors(path, {{"w", weight}});
  const nn::StateDict tensors = nn::read_safetensors(path);
  std::filesystem::resize_file(path, 0);
  EXPECT_TRUE(tensors.at("w").identical(weight));
  std::filesystem::remove(path);
}

TEST(Safetensors, ReadsAPipe) {
  const std::string content =
      file_of(R"({"w":{"dtype":"BOOL","shape":[2],"data_offsets":[0,2]}})", std::string("\0\7", 2));
  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  ASSERT_EQ(write(ends[1], content.data(), content.size()), content.size());
  close(ends[1]);
  const nn::StateDict tensors = nn::read_safetensors(fmt::format("/dev/fd/{}", ends[0]));
  close(ends[0]);
  EXPECT_TRUE(tensors.at("w").identical(Tensor::of<bool>({2}, {false, true})));
}

TEST(Safetensors, NeedsLittleMoreMemoryThanItsTensors) {
  constexpr int64_t size = 64 << 20;
  const std::string path = ::testing::TempDir() + "large.safetensors";
  const std::string start = file_of(
      fmt::format(R"({{"w":{{"dtype":"U8","shape":[{0}],"data_offsets":[0,{0}]}}}})", size), "");
  write_file(path, start);
  std::filesystem::resize_file(path, start.size() + size);
  const auto peak_bytes = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss << 10;
  };
  // One plain copy is the measure, since a sanitizer adds to every byte.
  const int64_t before = peak_bytes();
  const SharedBytes whole = load_file(path);
  const int64_t once = peak_bytes();
  EXPECT_EQ(nn::read_safetensors(path).at("w").bytes(), size);
  EXPECT_LT(peak_bytes() - once, std::max(once - before, size) * 3 / 2);
  std::filesystem::remove(path);
}

TEST(Safetensors, NamesWhatIsWrongWithAFile) {
  const auto of_file = [](const std::string& content) { return error_of([&] { read(content); }); };
  EXPECT_THAT(of_file(""), HasSubstr("not a safetensors file"));
  EXPECT_THAT(of_file("PK\x03\x04 and so on"), HasSubstr("PyTorch checkpoint"));
  EXPECT_THAT(of_file("version https://git-lfs.github.com/spec/v1"), HasSubstr("Git LFS"));
  EXPECT_THAT(of_file(file_of("{}   ", "").substr(0, 11)), HasSubstr("truncated"));
  EXPECT_THAT(of_file(file_of("{]", "")), HasSubstr("not valid JSON"));
}

TEST(Safetensors, NamesWhatIsWrongWithATensor) {
  EXPECT_THAT(refusal("3"), HasSubstr("tensor \"w\": it has no element type"));
  EXPECT_THAT(refusal(R"({"dtype":"F8_E5M2","shape":[8],"data_offsets":[0,8]})"),
              HasSubstr("F8_E5M2 is not supported"));
  EXPECT_THAT(refusal(R"({"dtype":"F32","shape":[3],"data_offsets":[0,12]})"),
              HasSubstr("truncated"));
  EXPECT_THAT(refusal(R"({"dtype":"F32","shape":[3],"data_offsets":[0,8]})"),
              HasSubstr("f32[3], but has 8 bytes"));
  EXPECT_THAT(refusal(R"({"dtype":"F32","shape":[-2],"data_offsets":[0,8]})"),
              HasSubstr("not a list of sizes"));
  EXPECT_THAT(refusal(R"({"dtype":"F32","shape":[1],"data_offsets":[8,4]})"),
              HasSubstr("not a start and an end"));
  EXPECT_THAT(refusal(R"({"dtype":"F32","shape":[4611686018427387906],"data_offsets":[0,8]})"),
              HasSubstr("tensor \"w\""));
}

TEST(StateDict, ConvertsFloatsAndTakesAPrefix) {
  const nn::Linear layer(2, 1);
  nn::load_state_dict(layer,
                      {{"fc.weight", Tensor::of<double>({1, 2}, {3, 4})},
                       {"fc.bias", Tensor::of<float>({1}, {5})},
                       {"other", Tensor()}},
                      {.prefix = "fc."});
  EXPECT_THAT(layer.parameter("weight").value().values<float>(), ElementsAre(3, 4));
  EXPECT_THAT(layer.parameter("bias").value().values<float>(), ElementsAre(5));
}

TEST(StateDict, AMismatchIsNamedAndChangesNothing) {
  const nn::Linear layer(2, 1);
  const Tensor before = layer.parameter("bias").value();
  const Tensor one = Tensor::of<float>({1}, {5});
  EXPECT_THAT(error_of([&] { nn::load_state_dict(layer, {{"bias", one}, {"wieght", one}}); }),
              AllOf(HasSubstr("missing: \"weight\""), HasSubstr("not in the module: \"wieght\"")));
  EXPECT_THAT(error_of([&] { nn::load_state_dict(layer, {{"bias", one}, {"weight", one}}); }),
              HasSubstr("tensor \"weight\": it is f32[1], but the parameter is f32[1, 2]"));
  EXPECT_TRUE(layer.parameter("bias").value().identical(before));

  nn::load_state_dict(layer, {{"bias", one}, {"wieght", one}}, {.strict = false});
  EXPECT_TRUE(layer.parameter("bias").value().identical(one));
}

TEST(StateDict, ASharedParameterNeedsOnlyOneOfItsNames) {
  const nn::Linear layer(1, 1, {.bias = false});
  nn::load_state_dict(nn::Sequential{layer, layer}, {{"1.weight", Tensor::of<float>({1, 1}, {2})}});
  EXPECT_THAT(layer.parameter("weight").value().values<float>(), ElementsAre(2));
}

TEST(Layers, AnEmbeddingRefusesIndicesOutsideItsTable) {
  const Function function = nn::trace(nn::Embedding(4, 2), {{"ids", i64({1})}});
  const auto outcome = [&](int64_t id) {
    return error_of([&] { interpret(function, {Tensor::of<int64_t>({1}, {id})}); });
  };
  EXPECT_EQ(outcome(3), "no error");
  EXPECT_THAT(outcome(4), HasSubstr("out of range"));
  EXPECT_THAT(outcome(-1), HasSubstr("out of range"));
}

TEST(Layers, MistakesAreNamed) {
  const auto tracing = [](const nn::Module& module, const std::vector<nn::Input>& inputs) {
    return error_of([&] { nn::trace(module, inputs); });
  };
  EXPECT_THAT(error_of([] { nn::MultiheadAttention(10, 3); }), HasSubstr("into 3 heads"));
  EXPECT_THAT(error_of([] { nn::GRU(2, 4, {.proj_size = 2}); }), HasSubstr("only an LSTM"));
  EXPECT_THAT(tracing(nn::LayerNorm(4), {{"x", f32({2, 1})}}), HasSubstr("[2, 1], not [2, 4]"));
  EXPECT_THAT(tracing(nn::MaxPool2d(2), {{"x", f32({2, 4, 4})}}), HasSubstr("height, width"));
  EXPECT_THAT(tracing(nn::GRU(2, 4), {{"x", f32({5, 3, 2})}, {"h", f32({1, 1, 4})}}),
              HasSubstr("the initial h has shape [1, 1, 4], not [1, 3, 4]"));
}

}  // namespace
}  // namespace supple::testing
