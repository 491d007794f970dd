// Translates the accesses and conditions of a vector loop whose lanes are not plainly side by side.
// A gather is the last resort, since on a CPU it is slower than loading the lanes one by one.

#include <llvm/Analysis/VectorUtils.h>

#include <algorithm>
#include <bit>

#include "lowering/llvm/emitter.h"

namespace supple {

using llvm::Value;

namespace {

/// Up to this stride, whole vectors and a shuffle beat single loads.
constexpr int64_t most_shuffled_stride = 4;
/// A slope of this size, times a lane's number, is far from the limits of 32 bits.
constexpr int64_t steepest_narrow_slope = 1 << 16;

/// An index with min, max, select or division is linear in pieces. This adds to `pieces` values
/// that tell which piece a lane is in. It gives false for an index that has no long linear pieces.
bool find_pieces(const Dim& index, const std::string& lane, int64_t width, Shape& pieces);

bool find_pieces(const Cond& condition, const std::string& lane, int64_t width, Shape& pieces) {
  if (!condition.uses(lane)) return true;
  if (condition.kind() == Cond::Kind::And || condition.kind() == Cond::Kind::Or) {
    return std::ranges::all_of(condition.parts(), [&](const Cond& part) {
      return find_pieces(part, lane, width, pieces);
    });
  }
  pieces.push_back(select(ge(condition.operand(), 0), 1, 0));
  if (condition.kind() != Cond::Kind::NonNegative)
    pieces.push_back(select(le(condition.operand(), 0), 1, 0));
  return find_pieces(condition.operand(), lane, width, pieces);
}

bool find_pieces(const Atom& atom, const std::string& lane, int64_t width, Shape& pieces) {
  if (atom.kind() == Atom::Kind::Symbol) return true;
  const Dim& a = atom.operands()[0];
  const Dim& b = atom.operands()[1];
  if (atom.kind() == Atom::Kind::Select) {
    if (!find_pieces(atom.condition(), lane, width, pieces)) return false;
  } else if (atom.kind() == Atom::Kind::Min || atom.kind() == Atom::Kind::Max) {
    pieces.push_back(select(ge(a, b), 1, 0));
  } else {
    if (b.uses(lane) || b.constant().value_or(width) < width) return false;
    pieces.push_back(a / b);
  }
  return find_pieces(a, lane, width, pieces) && find_pieces(b, lane, width, pieces);
}

bool find_pieces(const Dim& index, const std::string& lane, int64_t width, Shape& pieces) {
  return std::ranges::all_of(index.terms(), [&](const Term& term) {
    int64_t varying = 0;
    for (const Atom& factor : term.factors) {
      if (!factor.to_dim().uses(lane)) continue;
      if (++varying > 1 || !find_pieces(factor, lane, width, pieces)) return false;
    }
    return true;
  });
}

}  // namespace

bool KernelEmitter::has_vector_symbol(const Dim& dim) const {
  return std::ranges::any_of(dim.symbols(), [&](const std::string& name) {
    return symbols_.at(name)->getType()->isVectorTy();
  });
}

std::optional<Dim> KernelEmitter::lane_stride(const Dim& offset) const {
  if (has_vector_symbol(offset)) return std::nullopt;
  return width_ > 0 ? offset.coefficient_of(lane_) : 0;
}

Value* KernelEmitter::compared_value(const Dim& operand, bool first_lane) {
  const int64_t slope = first_lane ? 0 : lane_stride(operand).value_or(0).constant().value_or(0);
  if (on_gpu_ || slope == 0 || std::abs(slope) > steepest_narrow_slope)
    return value(operand, first_lane);
  // Clamping the first lane changes no lane's sign.
  constexpr int64_t far = 1 << 30;
  Value* first = b_.CreateBinaryIntrinsic(
      llvm::Intrinsic::smax,
      b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, value(operand, true), index(far)),
      index(-far));
  Value* steps = resized(b_.CreateMul(lane_numbers(), widen(index(slope))), b_.getInt32Ty());
  return b_.CreateNSWAdd(widen(resized(first, b_.getInt32Ty())), steps);
}

Value* KernelEmitter::is_contiguous(const Dim& offset) {
  if (const std::optional<Dim> stride = lane_stride(offset)) return value(eq(*stride, 1));
  Shape pieces;
  if (on_gpu_ || has_vector_symbol(offset) || !find_pieces(offset, lane_, width_, pieces))
    return b_.getFalse();
  const auto rise_of = [&](const Dim& dim) {
    Value*& lane = symbols_.at(lane_);
    Value* first = std::exchange(lane, b_.CreateAdd(lane, index(width_ - 1)));
    Value* last = value(dim, true);
    lane = first;
    return b_.CreateSub(last, value(dim, true));
  };
  Value* holds = b_.CreateICmpEQ(rise_of(offset), index(width_ - 1));
  for (const Dim& piece : pieces) holds = b_.CreateAnd(holds, b_.CreateIsNull(rise_of(piece)));
  return holds;
}

Value* KernelEmitter::load_lanes(int64_t buffer, const Dim& offset) {
  const DType dtype = kernel_.buffers[buffer].type.dtype;
  auto* type = llvm::FixedVectorType::get(math_.memory_type(dtype), width_);
  const std::optional<Dim> stride = lane_stride(offset);
  Value* result = stack_slot(type);
  auto gather = [&] {
    b_.CreateStore(
        b_.CreateMaskedGather(type, address(buffer, value(offset)), llvm::Align(size_of(dtype)),
                              mask_, llvm::Constant::getNullValue(type)),
        result);
  };
  auto spaced = [&] {
    if (!stride || on_gpu_) return gather();
    either(
        mask_ != nullptr ? b_.CreateNot(any(b_.CreateNot(mask_))) : b_.getTrue(),
        [&] { b_.CreateStore(load_strided(buffer, offset, *stride), result); }, gather);
  };
  // Lanes are often contiguous at run time: where two symbols broadcast, or inside a reflected
  // image.
  either(
      is_contiguous(offset),
      [&] { b_.CreateStore(load_contiguous(buffer, value(offset, true)), result); }, spaced);
  return b_.CreateLoad(type, result);
}

bool KernelEmitter::is_column_of_square(int64_t buffer, const Dim& offset, int64_t stride) const {
  const loops::Buffer& declared = kernel_.buffers[buffer];
  const int64_t width = width_;
  const auto is_whole = [&](int64_t elements) { return elements % width == 0; };
  return declared.role == loops::Buffer::Role::Local && std::has_single_bit(width_) &&
         stride != INT64_MAX && own_size(declared) > 0 && is_whole(own_size(declared)) &&
         std::ranges::all_of(offset.terms(), is_whole, &Term::coefficient);
}

Value* KernelEmitter::load_strided(int64_t buffer, const Dim& offset, const Dim& stride) {
  const DType dtype = kernel_.buffers[buffer].type.dtype;
  llvm::Type* element = math_.memory_type(dtype);
  auto* type = llvm::FixedVectorType::get(element, width_);
  const auto read = [&, first = address(buffer, value(offset, true))](llvm::Type* what, Value* at) {
    return b_.CreateAlignedLoad(what, b_.CreateGEP(element, first, at),
                                llvm::Align(size_of(dtype)));
  };
  const int64_t width = width_;
  const int64_t step = stride.constant().value_or(INT64_MAX);
  if (is_column_of_square(buffer, offset, step)) {
    // Each round halves the rows. The square's other columns share most of these shuffles.
    const int64_t column = offset.constant_term() & (width - 1);
    Value* corner = address(buffer, value(offset - column, true));
    std::vector<Value*> rows;
    for (int64_t row = 0; row < width; ++row) {
      rows.push_back(b_.CreateAlignedLoad(type, b_.CreateGEP(element, corner, index(row * step)),
                                          llvm::Align(size_of(dtype))));
    }
    for (int bit = 1; bit < width; bit *= 2) {
      std::vector<int> places;
      for (int lane = 0; lane < width; ++lane)
        places.push_back(((lane & bit) != 0 ? width : 0) + (lane & ~bit) + (column & bit));
      for (size_t i = 0; i < rows.size() / 2; ++i)
        rows[i] = b_.CreateShuffleVector(rows[2 * i], rows[2 * i + 1], places);
      rows.resize(rows.size() / 2);
    }
    return rows[0];
  }
  if (step > most_shuffled_stride || step < -most_shuffled_stride) {
    Value* lanes = llvm::PoisonValue::get(type);
    for (int64_t lane = 0; lane < width; ++lane)
      lanes = b_.CreateInsertElement(lanes, read(element, value(stride * lane)), lane);
    return lanes;
  }
  // The last vector ends with the last element, so nothing outside the lanes' span is read.
  const int64_t lowest = std::min<int64_t>(step * (width - 1), 0);
  const int64_t last_start = (std::abs(step) - 1) * (width - 1);
  std::vector<Value*> vectors;
  for (int64_t start = 0; start < last_start + width; start += width)
    vectors.push_back(read(type, index(lowest + std::min(start, last_start))));
  const int64_t whole = (std::ssize(vectors) - 1) * width;
  std::vector<int> places;
  for (int64_t lane = 0; lane < width; ++lane) {
    const int64_t place = lane * step - lowest;
    places.push_back(static_cast<int>(place < whole ? place : whole + place - last_start));
  }
  return b_.CreateShuffleVector(
      vectors.size() == 1 ? vectors[0] : llvm::concatenateVectors(b_, vectors), places);
}

void KernelEmitter::store_lanes(int64_t buffer, const Dim& offset, Value* stored) {
  const llvm::Align alignment(size_of(kernel_.buffers[buffer].type.dtype));
  const std::optional<Dim> stride = lane_stride(offset);
  if (!stride || on_gpu_ || mask_ != nullptr) {
    b_.CreateMaskedScatter(stored, address(buffer, widen(value(offset))), alignment, mask_);
    return;
  }
  Value* first = value(offset, true);
  for (unsigned lane = 0; lane < width_; ++lane) {
    b_.CreateAlignedStore(b_.CreateExtractElement(stored, lane),
                          address(buffer, b_.CreateAdd(first, value(*stride * lane))), alignment);
  }
}

}  // namespace supple
