#include "support/target.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <string_view>

#include "support/error.h"

namespace supple {
namespace {

/// The bits of XCR0 that say which registers the operating system saves.
enum SavedState : uint8_t { always = 0, ymm = 0x06, zmm = 0xe6 };

/// The bit is one of ECX for CPUID leaf 1, and of EBX for leaf 7.
struct X86Feature {
  std::string_view name;
  unsigned leaf;
  int bit;
  SavedState state;
};

constexpr std::array<X86Feature, 16> x86_features{{
    {"sse3", 1, 0, always},
    {"ssse3", 1, 9, always},
    {"sse4.1", 1, 19, always},
    {"sse4.2", 1, 20, always},
    {"popcnt", 1, 23, always},
    {"avx", 1, 28, ymm},
    {"avx2", 7, 5, ymm},
    {"fma", 1, 12, ymm},
    {"f16c", 1, 29, ymm},
    {"bmi", 7, 3, always},
    {"bmi2", 7, 8, always},
    {"avx512f", 7, 16, zmm},
    {"avx512vl", 7, 31, zmm},
    {"avx512bw", 7, 30, zmm},
    {"avx512dq", 7, 17, zmm},
    {"avx512cd", 7, 28, zmm},
}};

#if defined(__x86_64__)
unsigned feature_bits(unsigned leaf) {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(leaf, 0, &eax, &ebx, &ecx, &edx);
  return leaf == 1 ? ecx : ebx;
}

std::vector<std::string> detect_features() {
  unsigned basic = feature_bits(1);
  unsigned extended = feature_bits(7);
  unsigned saved = 0;
  if (basic & bit_OSXSAVE) asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  std::vector<std::string> found;
  for (const auto& [name, leaf, bit, state] : x86_features) {
    bool present = (leaf == 1 ? basic : extended) >> bit & 1;
    if (present && (saved & state) == state) found.emplace_back(name);
  }
  return found;
}
#elif defined(__aarch64__)
std::vector<std::string> detect_features() { return {"neon"}; }
#else
#error "Supple runs on x86-64 and AArch64"
#endif

}  // namespace

bool Target::has_feature(std::string_view name) const {
  return std::ranges::count(features, name) > 0;
}

std::vector<std::string> known_features(const std::string& architecture) {
  if (architecture == "aarch64") return {"neon"};
  if (architecture != "x86_64") {
    fail("unknown architecture \"{}\": Supple supports x86_64 and aarch64", architecture);
  }
  std::vector<std::string> names;
  names.reserve(x86_features.size());
  for (const X86Feature& feature : x86_features) names.emplace_back(feature.name);
  return names;
}

std::vector<std::string> host_features() {
  static const std::vector<std::string> features = detect_features();
  return features;
}

std::string host_architecture() {
#if defined(__x86_64__)
  return "x86_64";
#else
  return "aarch64";
#endif
}

}  // namespace supple
