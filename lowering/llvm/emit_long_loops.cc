// Lets a call be stopped within one task of a kernel, as in a sum over everything or a scan. A loop
// that may be long runs in chunks, and between two of them asks the VM whether to go on:
//
//   for i < n:            for start < n, by chunk:
//     body(i)      =>       for start <= i < min(start + chunk, n):
//                             body(i)
//                           if more is left, and the VM says stop: return
//
// The more the body does, the shorter is the chunk. Chunks slow down loops of a few trips, so a
// kernel whose sizes are open also gets a version without them, which runs whenever its tasks are
// small. The VM stops such a kernel between its tasks, as it does one with register tiles.

#include <llvm/IR/MDBuilder.h>

#include "lowering/llvm/emitter.h"

namespace supple {
namespace {

using Kind = loops::For::Kind;

/// A step is one trip round an innermost loop, of 1 to about 1000 cycles.
constexpr int64_t steps_per_chunk = 1 << 16;
constexpr int64_t most_steps_of_small_task = 1 << 18;
/// Counts are cut off here, so that their products don't overflow.
constexpr int64_t many = 1 << 30;
/// An extent with such a bound counts as that, which often leaves nothing to decide at run time.
constexpr int64_t small_extent = 4096;

bool has_loop(const loops::Body& body, const std::function<bool(const loops::For&)>& wanted) {
  bool found = false;
  loops::for_each_statement(body, [&](const loops::Stmt& statement) {
    const auto* loop = statement.as<loops::For>();
    found = found || (loop != nullptr && wanted(*loop));
  });
  return found;
}

bool has_register_tiles(const loops::Kernel& kernel) {
  const auto is_vector = [](const loops::For& loop) { return loop.kind == Kind::Vector; };
  return has_loop(kernel.body, [&](const loops::For& loop) {
    return loop.kind == Kind::Unrolled && has_loop(loop.body, is_vector);
  });
}

using Definitions = std::vector<loops::LetIndex>;

Definitions halfway_through(const loops::For& loop, Definitions typical) {
  typical.push_back({loop.index, loop.extent / 2});
  return typical;
}

Dim resolved(Dim dim, const Definitions& typical) {
  for (auto let = typical.rbegin(); let != typical.rend(); ++let) {
    if (dim.uses(let->symbol.name())) dim = dim.substitute({{let->symbol.name(), let->value}});
  }
  return dim;
}

}  // namespace

void KernelEmitter::emit_versions() {
  if (has_register_tiles(kernel_)) return emit(kernel_.body);
  auto version = [&](bool stoppable) {
    is_stoppable_ = stoppable;
    emit(kernel_.body);
  };
  either(
      b_.CreateICmpULE(steps_of(kernel_.body, {}), index(most_steps_of_small_task)),
      [&] { version(false); }, [&] { version(true); });
}

KernelEmitter::Value* KernelEmitter::steps_of(const loops::Body& body, Definitions typical) {
  auto capped = [&](Value* count) {
    return b_.CreateSelect(b_.CreateICmpULT(count, index(many)), count, index(many));
  };
  auto trips_of = [&](const loops::For& loop) {
    if (loop.kind == Kind::Parallel) return index(1);
    const int64_t most = no_facts_.bounds(loop.extent).high.value_or(many);
    Value* extent = value(max(most <= small_extent ? most : resolved(loop.extent, typical), 0));
    // In a branch that is not taken, the extent may overflow.
    if (!llvm::isa<llvm::ConstantInt>(extent)) extent = b_.CreateFreeze(extent);
    const int64_t width = std::max<int64_t>(loop.width, 1);
    return b_.CreateUDiv(b_.CreateAdd(capped(extent), index(width - 1)), index(width));
  };
  Value* steps = index(1);
  auto add = [&](Value* more) { steps = capped(b_.CreateAdd(steps, more)); };
  for (const loops::Stmt& statement : body) {
    if (const auto* loop = statement.as<loops::For>()) {
      Value* trips = trips_of(*loop);
      add(b_.CreateMul(trips, steps_of(loop->body, halfway_through(*loop, typical))));
    } else if (const auto* branch = statement.as<loops::Branch>()) {
      add(steps_of(branch->if_true, typical));
      add(steps_of(branch->if_false, typical));
    } else if (const auto* let = statement.as<loops::LetIndex>()) {
      typical.push_back(*let);
    } else if (const auto* check = statement.as<loops::CheckIndex>()) {
      typical.push_back({check->symbol, check->extent / 2});
    }
  }
  return steps;
}

void KernelEmitter::repeat_stoppably(const loops::For& loop, Value* trips,
                                     const std::function<void(Value*)>& body) {
  if (!is_stoppable_) return repeat(index(0), trips, body);
  // An odd divisor is plainly not 0, so the division can move out of the loops around this one.
  Value* steps = b_.CreateOr(steps_of(loop.body, halfway_through(loop, {})), 1);
  Value* chunk = b_.CreateAdd(b_.CreateUDiv(index(steps_per_chunk), steps), index(1));
  const int64_t most_trips =
      no_facts_.bounds(loop.extent).high.value_or(INT64_MAX) / std::max<int64_t>(loop.width, 1);
  const auto* fixed = llvm::dyn_cast<llvm::ConstantInt>(chunk);
  if (most_trips <= (fixed != nullptr ? fixed->getSExtValue() : 1))
    return repeat(index(0), trips, body);

  auto end_from = [&](Value* start) {
    return b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, b_.CreateNSWAdd(start, chunk), trips);
  };
  Value* first_end = end_from(index(0));
  llvm::BasicBlock* before = b_.GetInsertBlock();
  llvm::BasicBlock* head = new_block();
  b_.CreateBr(head);
  b_.SetInsertPoint(head);
  llvm::PHINode* start = b_.CreatePHI(index_type_, 2);
  llvm::PHINode* end = b_.CreatePHI(index_type_, 2);
  start->addIncoming(index(0), before);
  end->addIncoming(first_end, before);
  repeat(start, end, body);

  llvm::BasicBlock* between = new_block();
  llvm::BasicBlock* after = new_block();
  b_.CreateCondBr(b_.CreateICmpSLT(end, trips), between, after,
                  llvm::MDBuilder(b_.getContext()).createUnlikelyBranchWeights());
  b_.SetInsertPoint(between);
  return_if_stopped();
  start->addIncoming(end, b_.GetInsertBlock());
  end->addIncoming(end_from(end), b_.GetInsertBlock());
  b_.CreateBr(head);
  b_.SetInsertPoint(after);
}

void KernelEmitter::return_if_stopped() {
  Value* should_stop = load_detail(0);
  either(b_.CreateIsNotNull(should_stop), [&] {
    auto* type = llvm::FunctionType::get(b_.getInt32Ty(), {b_.getPtrTy()}, false);
    llvm::CallInst* answer = b_.CreateCall(type, should_stop, {load_detail(1)});
    answer->setDoesNotThrow();
    answer->setOnlyAccessesInaccessibleMemory();  // so that loads still move out of the loop
    either(b_.CreateIsNotNull(answer), [&] {
      b_.CreateRet(b_.getInt32(0));
      b_.SetInsertPoint(new_block());
    });
  });
}

}  // namespace supple
