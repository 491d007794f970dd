#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace supple {

/// The processor that code is generated for.
struct Target {
  std::string triple;                 ///< LLVM's spelling, such as "x86_64-unknown-linux-gnu"
  std::string cpu;                    ///< LLVM's spelling, such as "znver3"
  std::vector<std::string> features;  ///< what the code may use, in LLVM's spelling: "avx2"
  int64_t vector_bytes = 16;
  int64_t vector_registers = 16;
  int64_t l2_cache_bytes = 512 << 10;  ///< per core
  /// Such as "sm_80" if the kernels are for a CUDA device, which the processor only steers.
  std::string gpu_architecture;

  bool has_feature(std::string_view name) const;
  bool has_gpu() const { return !gpu_architecture.empty(); }
};

/// Every instruction-set extension that generated code may use on `architecture` ("x86_64" or
/// "aarch64"), in LLVM's spelling. The compiler turns all others off, so a loader can check these.
std::vector<std::string> known_features(const std::string& architecture);

/// Those of the known features that this processor and operating system support.
std::vector<std::string> host_features();
std::string host_architecture();

}  // namespace supple
