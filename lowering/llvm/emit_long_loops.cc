// Lets a call be stopped within one task of a kernel, as in a sum over everything, a scan, or a
// window whose size comes from data. A loop that may be long runs in chunks, counts its steps, and
// now and then asks the VM whether to go on:
//
//   for i < n:            for start < n, by chunk:
//     body(i)      =>       for start <= i < min(start + chunk, n):
//                             body(i)
//                           if the countdown has run out, and the VM says stop: return
//
// So the innermost loops stay as they were. A kernel with register tiles is left alone altogether:
// its tasks are small, and the VM stops it between them.

#include <llvm/IR/MDBuilder.h>

#include "lowering/llvm/emitter.h"

namespace supple {
namespace {

using Kind = loops::For::Kind;

/// A step is one trip round an innermost loop, of 1 to several hundred cycles.
constexpr int64_t steps_per_chunk = 1 << 14;
constexpr int64_t steps_per_question = 1 << 16;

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

/// The steps of the whole loop, unless they may exceed one chunk.
std::optional<int64_t> short_steps(const loops::For& loop, int64_t steps_per_trip,
                                   const Analyzer& facts) {
  const int64_t extent = facts.bounds(loop.extent).high.value_or(INT64_MAX);
  const int64_t trips = (std::max<int64_t>(extent, 1) - 1) / std::max<int64_t>(loop.width, 1) + 1;
  if (trips > steps_per_chunk / steps_per_trip) return std::nullopt;
  return trips * steps_per_trip;
}

/// The steps of one run of `body`, apart from those of its long loops, which count their own.
int64_t steps_of(const loops::Body& body, const Analyzer& facts) {
  int64_t steps = 0;
  for (const loops::Stmt& statement : body) {
    if (const auto* loop = statement.as<loops::For>()) {
      steps += short_steps(*loop, steps_of(loop->body, facts), facts).value_or(0);
    } else if (const auto* branch = statement.as<loops::Branch>()) {
      steps += std::max(steps_of(branch->if_true, facts), steps_of(branch->if_false, facts));
    }
  }
  return std::max<int64_t>(steps, 1);
}

}  // namespace

void KernelEmitter::start_countdown() {
  if (has_register_tiles(kernel_)) return;
  countdown_ = stack_slot(index_type_);
  b_.CreateStore(index(steps_per_question), countdown_);
}

void KernelEmitter::repeat_stoppably(const loops::For& loop, Value* trips,
                                     const std::function<void(Value*)>& body) {
  if (countdown_ == nullptr) return repeat(index(0), trips, body);
  const int64_t steps_per_trip = steps_of(loop.body, no_facts_);
  if (short_steps(loop, steps_per_trip, no_facts_)) return repeat(index(0), trips, body);

  Value* chunk = index(std::max<int64_t>(steps_per_chunk / steps_per_trip, 1));
  auto run_chunk = [&](Value* start) {
    Value* count =
        b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, b_.CreateSub(trips, start), chunk);
    repeat(start, b_.CreateNSWAdd(start, count), body);
    count_down(b_.CreateMul(count, index(steps_per_trip)));
  };
  repeat(index(0), trips, run_chunk, chunk);
}

void KernelEmitter::count_down(Value* steps) {
  Value* left = b_.CreateSub(b_.CreateLoad(index_type_, countdown_), steps);
  b_.CreateStore(left, countdown_);
  llvm::BasicBlock* ask = new_block();
  llvm::BasicBlock* go_on = new_block();
  b_.CreateCondBr(b_.CreateIsNeg(left), ask, go_on,
                  llvm::MDBuilder(b_.getContext()).createUnlikelyBranchWeights());

  b_.SetInsertPoint(ask);
  b_.CreateStore(index(steps_per_question), countdown_);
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
  b_.CreateBr(go_on);
  b_.SetInsertPoint(go_on);
}

}  // namespace supple
