#include "support/target.h"

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <array>
#include <string_view>

#include "support/error.h"

namespace supple {
namespace {

/// The bits of XCR0 that say which registers the operating system saves.
enum SavedState : uint8_t { always = 0, ymm = 0x06, zmm = 0xe6 };

/// The registers in which CPUID reports features, by leaf and subleaf.
enum Report : uint8_t { ecx_1, ebx_7, ecx_7, eax_7_1 };

struct X86Feature {
  std::string_view name;
  Report report;
  int bit;
  SavedState state;
};

constexpr auto x86_features = std::to_array<X86Feature>({
    {"sse3", ecx_1, 0, always},      {"ssse3", ecx_1, 9, always},   {"sse4.1", ecx_1, 19, always},
    {"sse4.2", ecx_1, 20, always},   {"popcnt", ecx_1, 23, always}, {"avx", ecx_1, 28, ymm},
    {"avx2", ebx_7, 5, ymm},         {"fma", ecx_1, 12, ymm},       {"f16c", ecx_1, 29, ymm},
    {"bmi", ebx_7, 3, always},       {"bmi2", ebx_7, 8, always},    {"avx512f", ebx_7, 16, zmm},
    {"avx512vl", ebx_7, 31, zmm},    {"avx512bw", ebx_7, 30, zmm},  {"avx512dq", ebx_7, 17, zmm},
    {"avx512cd", ebx_7, 28, zmm},    {"avxvnni", eax_7_1, 4, ymm},  {"avx512vnni", ecx_7, 11, zmm},
    {"avx512bf16", eax_7_1, 5, zmm},
});

/// Linux reports it as a bit of the first or the second word of hardware capabilities.
struct ArmFeature {
  std::string_view name;
  int word;
  int bit;
};

constexpr auto arm_features = std::to_array<ArmFeature>({
    {"neon", 0, 1},
    {"dotprod", 0, 20},
    {"fp16fml", 0, 23},
    {"i8mm", 1, 13},
});

#if defined(__x86_64__)
std::array<unsigned, 4> cpuid(unsigned leaf, unsigned subleaf) {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  return {eax, ebx, ecx, edx};
}

std::vector<std::string> detect_features() {
  const auto [last_subleaf, ebx, ecx, edx] = cpuid(7, 0);
  const std::array reports{cpuid(1, 0)[2], ebx, ecx, last_subleaf >= 1 ? cpuid(7, 1)[0] : 0};
  unsigned saved = 0;
  if (reports[ecx_1] & bit_OSXSAVE) asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  std::vector<std::string> found;
  for (const auto& [name, report, bit, state] : x86_features) {
    if ((reports[report] >> bit & 1) != 0 && (saved & state) == state) found.emplace_back(name);
  }
  return found;
}
#elif defined(__aarch64__)
std::vector<std::string> detect_features() {
  const std::array words{getauxval(AT_HWCAP), getauxval(AT_HWCAP2)};
  std::vector<std::string> found;
  for (const auto& [name, word, bit] : arm_features) {
    if ((words[word] >> bit & 1) != 0) found.emplace_back(name);
  }
  return found;
}
#else
#error "Supple runs on x86-64 and AArch64"
#endif

std::vector<std::string> names_of(const auto& features) {
  std::vector<std::string> names;
  names.reserve(features.size());
  for (const auto& feature : features) names.emplace_back(feature.name);
  return names;
}

}  // namespace

bool Target::has_feature(std::string_view name) const {
  return std::ranges::count(features, name) > 0;
}

std::vector<std::string> known_features(const std::string& architecture) {
  if (architecture == "aarch64") return names_of(arm_features);
  if (architecture != "x86_64") {
    fail("unknown architecture \"{}\": Supple supports x86_64 and aarch64", architecture);
  }
  return names_of(x86_features);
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
