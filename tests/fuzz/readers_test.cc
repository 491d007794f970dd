#include "tests/fuzz/readers.h"

#include <gtest/gtest.h>

#include "support/host/file.h"
#include "tools/tensor_files/npy.h"

namespace supple::testing {
namespace {

std::string fixture(const std::string& name) { return read_file(SUPPLE_FIXTURES "/" + name); }

/// A target that refused everything would find nothing.
TEST(Readers, TakeAWholeFileAndSurviveItsDamage) {
  const std::map<std::string, std::string> files{
      {"text", fixture("tuning/model.sir")},
      {"executable", fixture("format2/model.supple")},
      {"arrays", tools::format_npy(Tensor::zeros(DType::F32, {2, 3}))},
      {"safetensors", fixture("text/graph.sir.safetensors")},
      {"tuning", fixture("tuning/format1.tuning")},
      {"onnx", fixture("text/model.onnx")},
  };
  for (const auto& [name, reader] : readers()) {
    const std::string& whole = files.at(name);
    EXPECT_TRUE(reader(whole)) << name;
    EXPECT_FALSE(reader(whole.substr(0, 9))) << name;
    for (size_t position = 0; position < whole.size(); position += 1 + position / 50) {
      std::string changed = whole;
      changed[position] ^= 0x41;
      EXPECT_NO_THROW(reader(changed)) << name << " " << position;
      EXPECT_NO_THROW(reader(whole.substr(0, position))) << name << " " << position;
    }
  }
}

}  // namespace
}  // namespace supple::testing
