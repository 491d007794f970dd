#include "ir/ops/memory.h"

#include "ir/kernel.h"
#include "ir/ops/indexing.h"
#include "ir/ops/ordered.h"
#include "support/builtins.h"

namespace supple::ops {
namespace {

using Role = loops::Buffer::Role;

/// Checks the arguments against the kernel's buffers, and gives the types of those not passed.
std::vector<Type> call_types(const CallKernel& call, Definition& d, bool outputs_passed) {
  if (!call.kernel) fail("it has no kernel");
  const loops::Kernel& kernel = *call.kernel;
  if (call.symbols.size() != kernel.symbols.size()) {
    fail("{} takes {} symbols, not {}", kernel.name, kernel.symbols.size(), call.symbols.size());
  }
  Substitution values;
  for (size_t i = 0; i < call.symbols.size(); ++i)
    values[kernel.symbols[i].name()] = call.symbols[i];

  const size_t inputs = kernel.count(Role::Input);
  const size_t all = inputs + kernel.count(Role::Output);
  for (size_t i = 0; i < call.overwritable.size(); ++i) {
    const int64_t buffer = call.overwritable[i];
    if (call.overwritable.size() % 2 != 0 || buffer < 0 || buffer >= all ||
        (buffer < inputs) != (i % 2 == 0)) {
      fail("what is overwritable must be pairs of an input and an output of {}", kernel.name);
    }
  }
  if (call.continues && (outputs_passed || all == inputs)) {
    fail("only a call with a result can continue it");
  }
  const std::vector<Operand> passed =
      d.operands(outputs_passed ? all : inputs + (call.continues ? 1 : 0));
  std::vector<Type> results;
  for (size_t i = 0; i < all; ++i) {
    const loops::Buffer& buffer = kernel.buffers[i];
    const TensorType type{buffer.type.dtype, map_dims(buffer.type.shape, [&](const Dim& size) {
                            return d.facts().simplify(size.substitute(values));
                          })};
    if (i >= inputs && !outputs_passed) results.emplace_back(type);
    if (i >= passed.size()) continue;
    if (passed[i].dtype != type.dtype || passed[i].rank() != type.rank()) {
      fail("buffer {} of {} is {}, not {}", buffer.name, kernel.name, type, passed[i]);
    }
    for (int64_t axis = 0; axis < type.rank(); ++axis) {
      d.same_dim(passed[i].shape[axis], type.shape[axis], "the sizes of a kernel's buffer");
    }
  }
  return results;
}

}  // namespace

std::vector<Type> CallKernel::infer(Definition& d) const { return call_types(*this, d, false); }

std::vector<Type> Launch::infer(Definition& d) const { return call_types(*this, d, true); }

std::vector<Type> View::infer(Definition& d) const {
  d.operands(1);
  return {TensorType{dtype, shape}};
}

std::vector<Type> Allocate::infer(Definition& d) const {
  d.operands(0);
  return {TensorType{dtype, shape}};
}

std::vector<Type> Arena::infer(Definition& d) const {
  d.operands(0);
  if (slot < 0) fail("there is no slot {}", slot);
  return {TensorType{DType::U8, {bytes}}};
}

std::vector<Type> Extend::infer(Definition& d) const {
  const TensorType joined = Concat{0}.define(d, d.operands(2));
  return {joined};
}

std::vector<Type> Overwrite::infer(Definition& d) const { return Scatter{}.infer(d); }

std::vector<Type> RunBuiltin::infer(Definition& d) const {
  if (builtin < 0 || builtin >= builtin_count ||
      argument_count(static_cast<Builtin>(builtin)) != d.operands().size() + integers.size()) {
    fail("there is no builtin {} with such arguments", builtin);
  }
  return {};
}

std::vector<Type> Copy::infer(Definition& d) const {
  const std::vector<Operand> sides = d.operands(2);
  if (sides[0].dtype != sides[1].dtype || sides[0].rank() != sides[1].rank()) {
    fail("{} can't be copied to {}", sides[1], sides[0]);
  }
  for (int64_t axis = 0; axis < sides[0].rank(); ++axis) {
    d.same_dim(sides[0].shape[axis], sides[1].shape[axis], "sizes");
  }
  return {};
}

}  // namespace supple::ops
