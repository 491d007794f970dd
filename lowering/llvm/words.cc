// Translates the functions on words. Each becomes the target's instruction for it, on as many lanes
// at a time as that takes. Without one, it is spelled out in portable vector arithmetic.

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/Module.h>

#include "lowering/llvm/math.h"

namespace supple {

using llvm::Value;

namespace {

unsigned count_elements(const Value* x) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(x->getType());
  return vector != nullptr ? vector->getNumElements() : 1;
}

}  // namespace

/// The same bits, as a vector of the parts of every word.
Value* MathEmitter::parts_of(Value* words, DType part) {
  const unsigned count = words->getType()->getPrimitiveSizeInBits() / (8 * size_of(part));
  return b_.CreateBitCast(words, llvm::FixedVectorType::get(memory_type(part), count));
}

Value* MathEmitter::words_of(Value* parts, Value* like) {
  return b_.CreateBitCast(parts, shaped(b_.getInt32Ty(), like));
}

Value* MathEmitter::apply_to_words(const Expr& node, std::span<Value* const> x, Value* addend) {
  if (node.is(Fn::WidenPair)) {
    Value* bytes = parts_of(x[0], DType::I8);
    return words_of(b_.CreateSExt(bytes, shaped(b_.getInt16Ty(), bytes)), x[0]);
  }
  if (node.is(Fn::CountOnes)) return b_.CreateUnaryIntrinsic(llvm::Intrinsic::ctpop, x[0]);
  if (node.is(Fn::AddPairs))
    return pinned(
        words_of(b_.CreateAdd(parts_of(x[0], DType::I16), parts_of(x[1], DType::I16)), x[0]));

  const unsigned width = count_elements(x[0]);
  const auto suits = [&](const Instruction* each) {
    return each->fn == node.fn() && width % each->lanes == 0;
  };
  const auto found = std::ranges::find_if(instructions_, suits);
  if (found == instructions_.end()) {
    const Instruction& any = *std::ranges::find(all_instructions(), node.fn(), &Instruction::fn);
    return plus(emulate(any, x[0], x[1]), addend);
  }
  const Instruction& instruction = **found;
  std::vector<Value*> results;
  for (unsigned first = 0; first < width; first += instruction.lanes) {
    const auto piece = [&](Value* whole) {
      if (whole == nullptr || width == instruction.lanes) return whole;
      return b_.CreateShuffleVector(whole, llvm::createSequentialMask(first, instruction.lanes, 0));
    };
    results.push_back(call_instruction(instruction, piece(x[0]), piece(x[1]), piece(addend)));
  }
  return results.size() == 1 ? results[0] : llvm::concatenateVectors(b_, results);
}

/// LLVM would regroup a tile's integer additions into trees, which need more registers than there
/// are. It can't look through empty assembly.
Value* MathEmitter::pinned(Value* sum) {
  const auto fills_register = [&](const Instruction* each) {
    return each->sum == DType::I16 && each->lanes == count_elements(sum);
  };
  if (std::ranges::none_of(instructions_, fills_register)) return sum;
  auto* type = llvm::FunctionType::get(sum->getType(), {sum->getType()}, false);
  llvm::CallInst* call = b_.CreateCall(llvm::InlineAsm::get(type, "", "=v,0", false), {sum});
  call->setDoesNotAccessMemory();
  call->setDoesNotThrow();
  return call;
}

Value* MathEmitter::plus(Value* x, Value* addend) {
  if (addend == nullptr) return x;
  return x->getType()->isFPOrFPVectorTy() ? b_.CreateFAdd(addend, x) : b_.CreateAdd(addend, x);
}

Value* MathEmitter::call_instruction(const Instruction& instruction, Value* a, Value* b,
                                     Value* addend) {
  llvm::Type* sums = shaped(is_float(instruction.sum) ? b_.getFloatTy() : b_.getInt32Ty(), a);
  const auto call = [&](std::string_view name) {
    const llvm::Intrinsic::ID id = llvm::Function::lookupIntrinsicID(fmt::format("llvm.{}", name));
    if (id == llvm::Intrinsic::not_intrinsic) internal_error("LLVM has no intrinsic {}", name);
    std::vector<llvm::Type*> overloads;
    if (llvm::Intrinsic::isOverloaded(id)) {
      llvm::Type* part =
          instruction.first == DType::F16 ? b_.getHalfTy() : memory_type(instruction.first);
      overloads = {sums, llvm::FixedVectorType::get(part, instruction.lanes * instruction.depth)};
    }
    llvm::Function* callee =
        llvm::Intrinsic::getDeclaration(b_.GetInsertBlock()->getModule(), id, overloads);
    const bool accumulates = callee->arg_size() == 3;
    std::vector args{a, b};
    if (accumulates)
      args.insert(args.begin(), addend != nullptr ? addend : llvm::Constant::getNullValue(sums));
    for (unsigned i = 0; i < args.size(); ++i)
      args[i] = b_.CreateBitCast(args[i], callee->getArg(i)->getType());
    Value* result = b_.CreateBitCast(b_.CreateCall(callee, args), sums);
    return accumulates || addend == nullptr ? result : pinned(plus(result, addend));
  };
  if (instruction.upper_intrinsic.empty()) return call(instruction.intrinsic);

  // The first element of every word goes to the lower half of the vector, and the second above.
  auto order = llvm::createStrideMask(0, 2, instruction.lanes);
  order.append(llvm::createStrideMask(1, 2, instruction.lanes));
  a = b_.CreateShuffleVector(parts_of(a, instruction.first), order);
  b = b_.CreateShuffleVector(parts_of(b, instruction.second), order);
  addend = call(instruction.intrinsic);
  return call(instruction.upper_intrinsic);
}

Value* MathEmitter::emulate(const Instruction& instruction, Value* a, Value* b) {
  const DType wide = is_float(instruction.sum) ? DType::F32 : DType::I32;
  const auto part = [&](Value* words, DType dtype, int64_t position) {
    Value* bits = b_.CreateLShr(words, position * 8 * size_of(dtype));
    return convert(wide, dtype,
                   from_memory(dtype, b_.CreateTrunc(bits, shaped(memory_type(dtype), bits))));
  };
  const auto sum_products = [&](int64_t first, int64_t count) {
    Value* total = nullptr;
    for (int64_t i = first; i < first + count; ++i) {
      Value* x = part(a, instruction.first, i);
      Value* y = part(b, instruction.second, i);
      total = plus(is_float(wide) ? b_.CreateFMul(x, y) : b_.CreateMul(x, y), total);
    }
    return total;
  };
  if (instruction.sum != DType::I16) return sum_products(0, instruction.depth);
  const auto saturated_pair = [&](int64_t first) {
    Value* pair = sum_products(first, 2);
    pair = b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, pair, integer(pair, INT16_MAX));
    return b_.CreateBinaryIntrinsic(llvm::Intrinsic::smax, pair, integer(pair, INT16_MIN));
  };
  Value* low = b_.CreateAnd(saturated_pair(0), UINT16_MAX);
  return b_.CreateOr(low, b_.CreateShl(saturated_pair(2), 16));
}

}  // namespace supple
