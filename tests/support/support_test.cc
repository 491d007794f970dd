#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cmath>
#include <csignal>

#include "support/host/descriptor.h"
#include "support/host/file.h"
#include "support/target.h"
#include "support/tensor.h"
#include "tests/support/helpers.h"

namespace supple {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

TEST(DType, NamesRoundTrip) {
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) {
    EXPECT_EQ(dtype_named(name_of(static_cast<DType>(i))), static_cast<DType>(i));
  }
  EXPECT_EQ(dtype_named("float"), std::nullopt);
  EXPECT_EQ(name_of(dtype_of<uint16_t>()), "u16");
  EXPECT_EQ(size_of(DType::BF16), 2);
}

TEST(DType, HalvesHaveTheirKnownValues) {
  EXPECT_EQ(f16_to_float(0x3c00), 1);
  EXPECT_EQ(f16_to_float(0xfbff), -65504);
  EXPECT_EQ(f16_to_float(0x0001), 0x1p-24F);
  EXPECT_EQ(f16_to_float(0x7c00), INFINITY);
  EXPECT_EQ(float_to_f16(65519), 0x7bff);
  EXPECT_EQ(float_to_f16(65520), 0x7c00);
  EXPECT_EQ(float_to_f16(-1e30F), 0xfc00);
  EXPECT_EQ(bf16_to_float(0xc040), -3);
  EXPECT_TRUE(std::isnan(f16_to_float(float_to_f16(NAN))));
  EXPECT_TRUE(std::isnan(bf16_to_float(float_to_bf16(NAN))));
}

void expect_nearest_even(float (*widen)(uint16_t), uint16_t (*narrow)(float), uint16_t largest) {
  for (uint16_t low = 0; low < largest; ++low) {
    float middle = widen(low) + (widen(low + 1) - widen(low)) / 2;
    ASSERT_EQ(narrow(-widen(low)), low | 0x8000);
    ASSERT_EQ(narrow(std::nextafter(middle, 0.F)), low);
    ASSERT_EQ(narrow(middle), low + low % 2);
    ASSERT_EQ(narrow(std::nextafter(middle, INFINITY)), low + 1);
  }
}

TEST(DType, NarrowingRoundsToNearestEvenEverywhere) {
  expect_nearest_even(f16_to_float, float_to_f16, 0x7bff);
  expect_nearest_even(bf16_to_float, float_to_bf16, 0x7f7f);
}

TEST(Tensor, IsAlignedAtEverySize) {
  for (int64_t size : {0, 1, 1000, 1 << 20}) {
    Tensor tensor = Tensor::zeros(DType::F32, {size});
    EXPECT_NE(tensor.data(), nullptr);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.data()) % tensor_alignment, 0);
  }
}

TEST(Tensor, RefusesImpossibleSizes) {
  auto make = [](const std::vector<int64_t>& shape) {
    return message_of([&] { Tensor::uninitialized(DType::F32, shape); });
  };
  EXPECT_THAT(make({2, -3}), HasSubstr("f32[2, -3] has a negative size"));
  EXPECT_THAT(make({1LL << 40, 1LL << 40}), HasSubstr("overflows"));
  EXPECT_THAT(make({1LL << 62}), HasSubstr("overflows"));
  EXPECT_THAT(make({1LL << 58}), HasSubstr("out of memory"));
  EXPECT_EQ(Tensor::zeros(DType::F32, {1LL << 40, 1LL << 40, 0}).size(), 0);
}

TEST(Tensor, ReshapingSharesAndCloningDoesNot) {
  Tensor tensor = Tensor::of<int32_t>({2, 2}, {1, 2, 3, 4});
  Tensor copy = tensor.clone();
  EXPECT_TRUE(copy.identical(tensor));
  EXPECT_FALSE(copy.identical(tensor.reshaped({4})));
  tensor.reshaped({4}).set_integer(3, 9);
  EXPECT_THAT(tensor.values<int32_t>(), ElementsAre(1, 2, 3, 9));
  EXPECT_FALSE(copy.identical(tensor));
  EXPECT_THROW(tensor.reshaped({3}), Error);
  EXPECT_THROW(tensor.values<float>(), Error);
  EXPECT_THROW(Tensor::of<float>({2}, {1}), Error);
}

TEST(Tensor, ConvertsElements) {
  auto stored = [](DType dtype, double value) {
    Tensor tensor = Tensor::zeros(dtype, {2});
    tensor.set_float(1, value);
    return tensor.float_at(1);
  };
  EXPECT_EQ(stored(DType::I32, -2.9), -2);
  EXPECT_EQ(stored(DType::Bool, 0.5), 1);
  EXPECT_EQ(stored(DType::I8, 1e9), 127);
  EXPECT_EQ(stored(DType::I64, NAN), 0);
  // Rounding through f32 would make this a tie, and give 1.
  EXPECT_EQ(stored(DType::F16, 1 + 0x1p-11 + 0x1p-40), 1 + 0x1p-10);

  Tensor bytes = Tensor::zeros(DType::U8, {});
  bytes.set_integer(0, 257);
  EXPECT_EQ(bytes.integer_at(0), 1);
  EXPECT_EQ(Tensor::scalar<int64_t>(INT64_MAX - 1).integer_at(0), INT64_MAX - 1);
}

int64_t count_entries(const ScratchFolder& folder) {
  return std::distance(fs::directory_iterator(folder.path()), {});
}

TEST(File, ReadsBackWhatWasWritten) {
  ScratchFolder folder;
  for (size_t length : {300000, 0, 5}) {
    std::string bytes(length, 'x');
    write_file(folder / "a", bytes);
    EXPECT_EQ(read_file(folder / "a"), bytes);
    EXPECT_EQ(map_file(folder / "a").bytes, bytes);
    EXPECT_EQ(load_file(folder / "a").bytes, bytes);
    EXPECT_EQ(load_file(folder / "a", 2, 100).bytes.size(), std::clamp<size_t>(length, 2, 102) - 2);
    std::string joined;
    read_file(folder / "a", [&](std::string_view piece) { joined += piece; });
    EXPECT_EQ(joined, bytes);
  }
  EXPECT_EQ(count_entries(folder), 1);
}

TEST(File, ErrorsNameThePathAndTheReason) {
  ScratchFolder folder;
  EXPECT_THAT(message_of([&] { read_file(folder / "absent"); }),
              AllOf(HasSubstr("absent"), HasSubstr("No such file")));
  EXPECT_THAT(message_of([&] { map_file(folder.path()); }), HasSubstr("Is a directory"));
  EXPECT_THAT(message_of([&] { write_file(folder.path(), "x"); }), HasSubstr("Is a directory"));
  EXPECT_THAT(message_of([&] { write_file(folder / "no/out", "x"); }), HasSubstr("no/out"));
}

TEST(File, StaysWholeWhenTheProducerFails) {
  ScratchFolder folder;
  write_file(folder / "a", "earlier");
  auto produce = [](const ByteSink& sink) {
    sink("half");
    fail("stopped");
  };
  EXPECT_THROW(write_file(folder / "a", produce), Error);
  EXPECT_EQ(read_file(folder / "a"), "earlier");
  EXPECT_EQ(count_entries(folder), 1);
}

TEST(File, StaysWholeWhenTheWriterIsKilled) {
  ScratchFolder folder;
  write_file(folder / "a", "earlier");
  auto produce = [](const ByteSink& sink) {
    sink("half");
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(write_file(folder / "a", produce), testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(read_file(folder / "a"), "earlier");
}

TEST(File, StaysWholeWhenThereIsNoRoom) {
  ScratchFolder folder;
  write_file(folder / "a", "earlier");
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  rlimit tight{100, usual.rlim_max};
  auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &tight);
  std::string message = message_of([&] { write_file(folder / "a", std::string(1000, 'x')); });
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);

  EXPECT_THAT(message, HasSubstr("File too large"));
  EXPECT_EQ(read_file(folder / "a"), "earlier");
  EXPECT_EQ(count_entries(folder), 1);
}

TEST(File, WritingKeepsLinksPermissionsAndMappings) {
  ScratchFolder folder;
  fs::create_symlink("target", folder / "link");
  write_file(folder / "link", "first");
  fs::permissions(folder / "target", fs::perms::owner_all);
  SharedBytes mapped = map_file(folder / "link");
  write_file(folder / "link", "second");

  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(read_file(folder / "target"), "second");
  EXPECT_EQ(fs::status(folder / "target").permissions(), fs::perms::owner_all);
  EXPECT_EQ(mapped.bytes, "first");
}

TEST(File, WritesThroughOpenDescriptors) {
  ScratchFolder folder;
  Descriptor log(open((folder / "log").c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600));
  ASSERT_TRUE(log.write("one "));
  write_file(fmt::format("/dev/fd/{}", log.number()), "two ");
  ASSERT_TRUE(log.write("three"));
  EXPECT_EQ(read_file(folder / "log"), "one two three");

  int ends[2];
  ASSERT_EQ(pipe(ends), 0);
  Descriptor reading(ends[0]);
  write_file(fmt::format("/dev/fd/{}", ends[1]), "piped");
  close(ends[1]);
  EXPECT_EQ(map_file(fmt::format("/dev/fd/{}", reading.number())).bytes, "piped");
}

TEST(Target, HostFeaturesAreKnownOnes) {
  EXPECT_THAT(host_features(), testing::IsSubsetOf(known_features(host_architecture())));
  EXPECT_THROW(known_features("riscv64"), Error);
}

#if defined(__x86_64__)
TEST(Target, HostFeaturesAgreeWithTheCompilersDetection) {
  std::vector<std::string> found = host_features();
#define EXPECT_AGREES(name) \
  EXPECT_EQ(std::ranges::count(found, name) == 1, __builtin_cpu_supports(name) != 0) << (name)
  EXPECT_AGREES("sse4.2");
  EXPECT_AGREES("avx2");
  EXPECT_AGREES("fma");
  EXPECT_AGREES("bmi2");
  EXPECT_AGREES("avx512f");
  EXPECT_AGREES("avx512vl");
  EXPECT_AGREES("avx512bw");
}
#endif

}  // namespace
}  // namespace supple
