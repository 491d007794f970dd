#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "support/interrupt.h"

/// The few operations that sort or draw, and so are host code and not generated kernels. The VM and
/// the interpreter share them.
namespace supple {

/// The arguments are the addresses of dense tensors, and then integers, as listed.
/// The numeric values are stored in executables: append only.
enum class Builtin : uint8_t {
  /// x, order; batches, rows, width, kept, DType, descending
  SortRows,
  /// boxes, scores, overlap limit, score limit, selected, count; batches, classes, boxes, most
  SuppressBoxes,
  /// result; count, seed, whether it is seeded
  DrawUniform,
};
inline constexpr int builtin_count = 3;

/// What lasts from one call of a model to the next.
struct BuiltinState {
  uint64_t draws = 0;
};

int64_t argument_count(Builtin builtin);
int64_t scratch_bytes(Builtin builtin, std::span<const int64_t> arguments);
/// Works in `scratch`, which has `scratch_bytes` and is aligned, or else in memory of its own. It
/// calls `poll` about once a millisecond, and ends with what that throws.
void run_builtin(Builtin builtin, std::span<const int64_t> arguments, BuiltinState& state,
                 void* scratch = nullptr, const std::function<void()>& poll = poll_interrupt);

}  // namespace supple
