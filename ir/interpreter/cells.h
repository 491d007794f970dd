#pragma once

#include <cstdint>
#include <span>

#include "ir/expr.h"

namespace supple::interpreter {

/// One element of any type, held as a literal holds it: a double's bits, or an extended integer.
using Cell = int64_t;

/// Sets `results` to the Apply node's function of `operands`, element by element.
void apply(const Expr& node, std::span<const Cell* const> operands, std::span<Cell> results);

/// Reads the elements at `base + offsets[i]`, which must exist.
void gather(const Tensor& tensor, int64_t base, const int64_t* offsets, std::span<Cell> results);
/// Writes consecutive elements from `position` on.
void store(const Tensor& tensor, int64_t position, std::span<const Cell> cells);

/// The index that data selects, counting from the end if it is negative. Throws Error if outside.
int64_t checked_index(int64_t position, int64_t extent);

/// Stands for uninitialised memory. Its floats are NaN, so reading one spoils the result.
Tensor poisoned(DType dtype, std::vector<int64_t> shape);

}  // namespace supple::interpreter
