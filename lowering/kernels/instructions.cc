// The table of multiply-accumulate instructions. narrow-products chooses the types of a GEMM's
// operands from it, form-words their layout, and the emitter the intrinsic.

#include "lowering/kernels/instructions.h"

#include <algorithm>

#include "ir/precision.h"

namespace supple {
namespace {

using enum DType;
using enum Fn;

// clang-format off
constexpr Instruction instruction_table[] = {
  // name       first second sum lanes depth feature    fn         intrinsic
  {"vpdpbusd",   U8,   I8,   I32, 16, 4, "avx512vnni", DotU8I8,   "x86.avx512.vpdpbusd.512"},
  {"vpdpbusd",   U8,   I8,   I32,  8, 4, "avxvnni",    DotU8I8,   "x86.avx512.vpdpbusd.256"},
  {"vpmaddubsw", U8,   I8,   I16, 16, 4, "avx512bw",   PairsU8I8, "x86.avx512.pmaddubs.w.512"},
  {"vpmaddubsw", U8,   I8,   I16,  8, 4, "avx2",       PairsU8I8, "x86.avx2.pmadd.ub.sw"},
  {"pmaddubsw",  U8,   I8,   I16,  4, 4, "ssse3",      PairsU8I8, "x86.ssse3.pmadd.ub.sw.128"},
  {"vpmaddwd",   I16,  I16,  I32, 16, 2, "avx512bw",   DotI16,    "x86.avx512.pmaddw.d.512"},
  {"vpmaddwd",   I16,  I16,  I32,  8, 2, "avx2",       DotI16,    "x86.avx2.pmadd.wd"},
  {"pmaddwd",    I16,  I16,  I32,  4, 2, "x86_64",     DotI16,    "x86.sse2.pmadd.wd"},
  {"vdpbf16ps",  BF16, BF16, F32, 16, 2, "avx512bf16", DotBF16,   "x86.avx512bf16.dpbf16ps.512"},
  {"vcvtph2ps",  F32,  F16,  F32,  8, 1, "f16c",       Multiply},
  {"punpcklwd",  F32,  BF16, F32,  4, 1, "x86_64",     Multiply},

  {"sdot",       I8,   I8,   I32,  4, 4, "dotprod",    DotI8,     "aarch64.neon.sdot"},
  {"usdot",      U8,   I8,   I32,  4, 4, "i8mm",       DotU8I8,   "aarch64.neon.usdot"},
  {"fmlal",      F16,  F16,  F32,  4, 2, "fp16fml",    DotF16,    "aarch64.neon.fmlal",
                                                                  "aarch64.neon.fmlal2"},
  {"fcvtl",      F32,  F16,  F32,  4, 1, "aarch64",    Multiply},
  {"shll",       F32,  BF16, F32,  4, 1, "aarch64",    Multiply},
};
// clang-format on

}  // namespace

std::span<const Instruction> all_instructions() { return instruction_table; }

std::vector<const Instruction*> instructions_of(const Target& target) {
  std::vector<const Instruction*> found;
  if (target.has_gpu()) return found;
  for (const Instruction& each : instruction_table) {
    if (target.has_feature(each.feature) || target.triple.starts_with(each.feature))
      found.push_back(&each);
  }
  return found;
}

bool widens_cheaply(const Target& target, DType dtype) {
  // A GPU converts f16 in one instruction, and shifts bf16 in one.
  if (target.has_gpu()) return is_half(dtype);
  return std::ranges::any_of(instructions_of(target), [&](const Instruction* each) {
    return each->fn == Fn::Multiply && each->second == dtype;
  });
}

}  // namespace supple
