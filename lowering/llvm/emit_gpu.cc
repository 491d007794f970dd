// The KernelEmitter's part for NVPTX: entry functions, block and thread indices, shared memory,
// atomics and fault reports. Loop IR has neither barriers nor shuffles, so this file infers
// barriers from the buffers that a `threads` loop touches, and turns a read of another thread's
// private buffer into a warp shuffle.

#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include "ir/expr_rewrite.h"
#include "lowering/llvm/emitter.h"

namespace supple {
namespace {

using llvm::Value;
using Role = loops::Buffer::Role;
namespace intrinsic = llvm::Intrinsic;

constexpr unsigned global_space = 1;
constexpr unsigned shared_space = 3;
/// The widest access of one thread.
constexpr int64_t widest_access_bytes = 16;

struct Accesses {
  std::multiset<int64_t> loaded;
  std::multiset<int64_t> stored;

  explicit Accesses(const loops::Body& body) {
    auto read = [&](const Expr& value) {
      for (const Expr& each : nodes_of_kind({value}, Expr::Kind::Load))
        loaded.insert(each.source());
    };
    loops::for_each_statement(body, [&](const loops::Stmt& statement) {
      if (const auto* assign = statement.as<loops::Assign>()) read(assign->value);
      if (const auto* check = statement.as<loops::CheckIndex>()) read(check->position);
      if (const auto* window = statement.as<loops::Window>()) loaded.insert(window->source);
      if (const auto* store = statement.as<loops::Store>()) {
        read(store->value);
        stored.insert(store->buffer);
      }
    });
  }
};

/// Whether another thread may later touch what `threads` touches, and one of the two writes it.
bool needs_barrier(const loops::Kernel& kernel, const loops::For& threads) {
  const Accesses own(threads.body);
  const Accesses all(kernel.body);
  for (int64_t i = 0; i < kernel.buffers.size(); ++i) {
    if (!own.loaded.contains(i) && !own.stored.contains(i)) continue;
    const Role role = kernel.buffers[i].role;
    const bool revisited = all.loaded.contains(i) || all.stored.count(i) > own.stored.count(i);
    if (role == Role::Shared || (role == Role::Output && revisited)) return true;
  }
  return false;
}

/// Whether `threads` writes what the whole block reads outside its threads loops, so that a thread
/// that lags might still be about to read it.
bool must_wait_for_readers(const loops::Kernel& kernel, const loops::For& threads) {
  std::multiset<int64_t> outside = Accesses(kernel.body).loaded;
  loops::for_each_statement(kernel.body, [&](const loops::Stmt& statement) {
    const auto* loop = statement.as<loops::For>();
    if (loop == nullptr || loop->kind != loops::For::Kind::Threads) return;
    for (const int64_t buffer : Accesses(loop->body).loaded) outside.erase(outside.find(buffer));
  });
  return std::ranges::any_of(Accesses(threads.body).stored,
                             [&](int64_t buffer) { return outside.contains(buffer); });
}

bool keeps_tile_in_registers(const loops::Kernel& kernel) {
  return std::ranges::any_of(Accesses(kernel.body).stored, [&](int64_t position) {
    const loops::Buffer& buffer = kernel.buffers[position];
    return buffer.role == Role::Private && buffer.type.shape[1] != 1;
  });
}

void annotate(llvm::Function* function, const char* key, int64_t value) {
  llvm::LLVMContext& context = function->getContext();
  function->getParent()
      ->getOrInsertNamedMetadata("nvvm.annotations")
      ->addOperand(llvm::MDNode::get(
          context, {llvm::ValueAsMetadata::get(function), llvm::MDString::get(context, key),
                    llvm::ValueAsMetadata::get(
                        llvm::ConstantInt::get(llvm::Type::getInt32Ty(context), value))}));
}

}  // namespace

llvm::Function* KernelEmitter::emit_entry(bool narrow) {
  on_gpu_ = true;
  if (narrow) index_type_ = b_.getInt32Ty();
  const size_t passed = kernel_.count(Role::Input) + kernel_.count(Role::Output);
  std::vector<llvm::Type*> types(passed, b_.getPtrTy(global_space));
  types.insert(types.end(), kernel_.symbols.size(), b_.getInt64Ty());
  types.insert(types.end(), {b_.getPtrTy(global_space), b_.getInt64Ty()});
  begin_function(llvm::FunctionType::get(b_.getVoidTy(), types, false));
  function_->setConvergent();
  annotate(function_, "kernel", 1);
  annotate(function_, "maxntidx", std::get<loops::For>(kernel_.body.back()).width);
  // Unless it is told that one block is enough, ptxas spills a few values to fit in another.
  if (keeps_tile_in_registers(kernel_)) annotate(function_, "minctasm", 1);
  bind_arguments(
      [&](unsigned position, llvm::Type* /*type*/) { return function_->getArg(position); });
  emit(kernel_.body);
  b_.CreateRetVoid();
  return function_;
}

Value* KernelEmitter::shared_memory(llvm::Type* type) {
  auto* memory = new llvm::GlobalVariable(module_, type, false, llvm::GlobalValue::InternalLinkage,
                                          llvm::UndefValue::get(type), "shared", nullptr,
                                          llvm::GlobalValue::NotThreadLocal, shared_space);
  memory->setAlignment(llvm::Align(widest_access_bytes));
  return memory;
}

Value* KernelEmitter::special_register(llvm::Intrinsic::ID which) {
  return b_.CreateZExt(b_.CreateIntrinsic(which, {}, {}), index_type_);
}

/// The grid may be smaller than the extent, so each block takes every so many iterations.
void KernelEmitter::emit_blocks(const loops::For& loop) {
  repeat(
      special_register(intrinsic::nvvm_read_ptx_sreg_ctaid_x), value(loop.extent),
      [&](Value* block) {
        bind(loop.index, block);
        emit(loop.body);
      },
      special_register(intrinsic::nvvm_read_ptx_sreg_nctaid_x));
}

void KernelEmitter::emit_threads(const loops::For& loop) {
  if (must_wait_for_readers(kernel_, loop)) b_.CreateIntrinsic(intrinsic::nvvm_barrier0, {}, {});
  Value* thread = special_register(intrinsic::nvvm_read_ptx_sreg_tid_x);
  b_.CreateAssumption(b_.CreateICmpULT(thread, value(loop.extent)));
  bind(loop.index, thread);
  thread_ = loop.index.name();

  emit(loop.body);

  thread_.clear();
  if (needs_barrier(kernel_, loop)) b_.CreateIntrinsic(intrinsic::nvvm_barrier0, {}, {});
}

/// The first thread to fail fills the record, which the host reads when it next waits. Each goes on
/// at index 0, since the others of its block may wait for it, and later kernels read its results.
void KernelEmitter::record_fault(Value* position, Value* extent) {
  Value* record = function_->getArg(function_->arg_size() - 2);
  Value* claim =
      b_.CreateAtomicCmpXchg(record, b_.getInt64(0), function_->getArg(function_->arg_size() - 1),
                             llvm::Align(sizeof(int64_t)), llvm::AtomicOrdering::Monotonic,
                             llvm::AtomicOrdering::Monotonic);
  either(b_.CreateExtractValue(claim, 1), [&] {
    b_.CreateStore(position, b_.CreateConstGEP1_32(b_.getInt64Ty(), record, 1));
    b_.CreateStore(extent, b_.CreateConstGEP1_32(b_.getInt64Ty(), record, 2));
  });
}

Value* KernelEmitter::indices_exist(const Dim& dim) {
  std::vector<Value*> conditions;
  for (const std::string& name : dim.symbols()) {
    Value* exists = exists_[name];
    if (exists != nullptr)
      conditions.push_back(exists->getType()->isVectorTy() ? any(exists) : exists);
  }
  return conditions.empty() ? nullptr : b_.CreateAnd(conditions);
}

Value* KernelEmitter::load_if_it_exists(int64_t buffer, const Dim& offset) {
  Value* exists = indices_exist(offset);
  if (exists == nullptr) return load(buffer, offset);
  llvm::BasicBlock* before = b_.GetInsertBlock();
  llvm::BasicBlock* present = new_block();
  llvm::BasicBlock* after = new_block();
  b_.CreateCondBr(exists, present, after);
  b_.SetInsertPoint(present);
  Value* loaded = load(buffer, offset);
  present = b_.GetInsertBlock();
  b_.CreateBr(after);
  b_.SetInsertPoint(after);
  llvm::PHINode* result = b_.CreatePHI(loaded->getType(), 2);
  result->addIncoming(loaded, present);
  result->addIncoming(llvm::Constant::getNullValue(loaded->getType()), before);
  return result;
}

std::optional<Dim> KernelEmitter::own_offset(int64_t buffer, const Dim& offset) const {
  const loops::Buffer& declared = kernel_.buffers[buffer];
  if (declared.role != Role::Private) return offset;
  if (offset.coefficient_of(thread_) != declared.type.shape[1]) return std::nullopt;
  const Dim own = offset.substitute({{thread_, 0}});
  return declared.type.shape[1] == 1 && own != 0 ? std::nullopt : std::optional(own);
}

Value* KernelEmitter::shuffle(int64_t buffer, const Dim& thread) {
  llvm::Type* type = math_.memory_type(kernel_.buffers[buffer].type.dtype);
  llvm::Type* bits = b_.getIntNTy(type->getScalarSizeInBits());
  Value* own =
      b_.CreateZExt(b_.CreateBitCast(b_.CreateLoad(type, buffers_[buffer]), bits), b_.getInt64Ty());
  Value* lane = b_.CreateTrunc(value(thread % loops::warp_threads), b_.getInt32Ty());
  Value* theirs = b_.getInt64(0);
  for (unsigned shift = 0; shift < type->getScalarSizeInBits(); shift += 32) {
    Value* word = b_.CreateIntrinsic(
        intrinsic::nvvm_shfl_sync_idx_i32, {},
        {b_.getInt32(~0U), b_.CreateTrunc(b_.CreateLShr(own, shift), b_.getInt32Ty()), lane,
         b_.getInt32(loops::warp_threads - 1)});
    theirs = b_.CreateOr(theirs, b_.CreateShl(b_.CreateZExt(word, b_.getInt64Ty()), shift));
  }
  return b_.CreateBitCast(b_.CreateTrunc(theirs, bits), type);
}

/// A GPU reaches a vector in one access only where it is aligned, which views and inputs need not
/// be.
void KernelEmitter::by_alignment(int64_t buffer, Value* offset,
                                 const std::function<void(llvm::Align)>& whole,
                                 const std::function<void(unsigned, Value*)>& each_lane) {
  const loops::Buffer& declared = kernel_.buffers[buffer];
  const int64_t element = size_of(declared.type.dtype);
  const int64_t bytes = std::min<int64_t>(std::bit_floor(width_) * element, widest_access_bytes);
  Value* start = b_.CreateMul(b_.CreateTrunc(offset, b_.getInt32Ty()), b_.getInt32(element));
  if (declared.role != Role::Shared) {
    start = b_.CreateAdd(start, b_.CreatePtrToInt(buffers_[buffer], b_.getInt32Ty()));
  }
  either(
      b_.CreateIsNull(b_.CreateAnd(start, bytes - 1)), [&] { whole(llvm::Align(bytes)); },
      [&] {
        for (unsigned lane = 0; lane < width_; ++lane) {
          each_lane(lane, address(buffer, b_.CreateAdd(offset, index(lane))));
        }
      });
}

void KernelEmitter::emit_atomic(const loops::Store& store) {
  using Rmw = llvm::AtomicRMWInst;
  const DType dtype = store.value.dtype();
  const Fn fn = store.atomic.value();
  const llvm::Align alignment(size_of(dtype));
  const auto relaxed = llvm::AtomicOrdering::Monotonic;
  Value* place = address(store.buffer, value(store.offset));
  Value* update = value(store.value);
  if (fn == Fn::Add || (is_integer(dtype) && fn != Fn::Multiply)) {
    const bool is_signed = is_signed_integer(dtype);
    const Rmw::BinOp operation = fn == Fn::Add   ? (is_float(dtype) ? Rmw::FAdd : Rmw::Add)
                                 : fn == Fn::Min ? (is_signed ? Rmw::Min : Rmw::UMin)
                                                 : (is_signed ? Rmw::Max : Rmw::UMax);
    b_.CreateAtomicRMW(operation, place, update, alignment, relaxed);
    return;
  }
  // The hardware has no product, and no float extreme that keeps NaN. The first guess is 0.
  llvm::Type* bits = b_.getIntNTy(8 * size_of(dtype));
  llvm::BasicBlock* before = b_.GetInsertBlock();
  llvm::BasicBlock* again = new_block();
  llvm::BasicBlock* done = new_block();
  b_.CreateBr(again);
  b_.SetInsertPoint(again);
  llvm::PHINode* guess = b_.CreatePHI(bits, 2);
  guess->addIncoming(llvm::Constant::getNullValue(bits), before);
  const std::array<Value*, 2> sides{b_.CreateBitCast(guess, update->getType()), update};
  Value* merged = math_.apply(call(fn, {left(dtype), right(dtype)}), sides);
  Value* outcome = b_.CreateAtomicCmpXchg(place, guess, b_.CreateBitCast(merged, bits), alignment,
                                          relaxed, relaxed);
  guess->addIncoming(b_.CreateExtractValue(outcome, 0), again);
  b_.CreateCondBr(b_.CreateExtractValue(outcome, 1), done, again);
  b_.SetInsertPoint(done);
}

}  // namespace supple
