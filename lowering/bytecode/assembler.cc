// Emits VM instructions, and compiles sizes and conditions to register arithmetic. Scoped value
// numbering computes each expression once on a path. An instruction that may overflow records the
// model's node, so that the error can name it.

#include "lowering/bytecode/assembler.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "vm/format/validate.h"

namespace supple {

using vm::Opcode;
using vm::Register;

namespace {

int64_t common_factor(const Dim& dim) {
  int64_t factor = 0;
  for (const Term& term : dim.terms()) {
    if (term.coefficient == INT64_MIN) return 1;
    factor = std::gcd(factor, term.coefficient);
  }
  return factor;
}

}  // namespace

Register Assembler::fresh() {
  program_.registers.push_back(0);
  return static_cast<Register>(program_.registers.size()) - 1;
}

Register Assembler::constant(int64_t value) {
  auto [at, added] = constants_.try_emplace(value);
  if (added) {
    at->second = fresh();
    program_.registers.back() = value;
  }
  return at->second;
}

void Assembler::emit(Opcode opcode, std::vector<int32_t> operands) {
  program_.code.push_back({opcode, std::move(operands)});
}

Register Assembler::compute(Opcode opcode, std::vector<int32_t> operands) {
  const Register result = fresh();
  operands.insert(operands.begin(), result);
  emit(opcode, std::move(operands));
  if (vm::may_overflow(opcode)) note_origin(result);
  return result;
}

void Assembler::note_origin(Register result) {
  if (blame_.origin.empty()) return;
  const auto [entry, added] = origins_.try_emplace(blame_.origin, program_.messages.size());
  if (added) program_.messages.push_back(blame_.origin);
  program_.registers[result] = 1 + entry->second;
}

void Assembler::blaming(Blame blame, const std::function<void()>& body) {
  std::swap(blame_, blame);
  body();
  blame_ = std::move(blame);
}

/// The term with the most factors is the likeliest to have overflowed.
const std::string& Assembler::origin_of(const Dim& dim) const {
  const Term& largest = *std::ranges::max_element(dim.terms(), {}, [](const Term& term) {
    return std::pair(term.factors.size(), term.coefficient);
  });
  const auto found = blame_.by_product->find(Term{1, largest.factors}.to_dim());
  return found != blame_.by_product->end() ? found->second : blame_.origin;
}

void Assembler::move(const std::vector<Register>& targets, std::vector<Register> sources) {
  for (size_t i = 0; i < sources.size(); ++i) {
    const bool overwritten_first = std::count(targets.begin(), targets.begin() + i, sources[i]) > 0;
    if (overwritten_first) sources[i] = compute(Opcode::Move, {sources[i]});
  }
  for (size_t i = 0; i < sources.size(); ++i) {
    if (targets[i] != sources[i]) emit(Opcode::Move, {targets[i], sources[i]});
  }
}

Register Assembler::value(const Dim& dim) {
  if (auto number = dim.constant()) return constant(*number);
  if (dim.is_symbol()) {
    auto found = symbols_.find(dim.name());
    if (found == symbols_.end()) internal_error("the symbol {} has no register", dim);
    return found->second;
  }
  if (blame_.by_product == nullptr) return compute_once(dim);
  Register result = 0;
  blaming({origin_of(dim), blame_.by_product}, [&] { result = compute_once(dim); });
  return result;
}

Register Assembler::value(const Cond& condition) {
  if (auto truth = condition.constant()) return constant(*truth ? 1 : 0);
  return compute_once(condition);
}

Register Assembler::compute_once(const Formula& formula) {
  for (const auto& scope : known_) {
    if (auto found = scope.find(formula); found != scope.end()) return found->second;
  }
  const Register result = std::visit([&](const auto& each) { return evaluate(each); }, formula);
  return known_.back()[formula] = result;
}

Register Assembler::evaluate(const Dim& dim) {
  // Peel off the last part, so that expressions which start alike share their instructions.
  const Term& last = dim.terms().back();
  if (dim.constant_term() != 0) {
    return compute(Opcode::Add, {value(dim - dim.constant_term()), constant(dim.constant_term())});
  }
  if (dim.terms().size() > 1) {
    if (const int64_t factor = common_factor(dim); factor > 1)
      return compute(Opcode::Multiply, {value(dim / factor), constant(factor)});
    const Register rest = value(dim - last.to_dim());
    return last.coefficient == -1 ? compute(Opcode::Subtract, {rest, value(-last.to_dim())})
                                  : compute(Opcode::Add, {rest, value(last.to_dim())});
  }
  if (last.coefficient != 1) {
    const Dim product = Term{1, last.factors}.to_dim();
    return compute(Opcode::Multiply, {value(product), constant(last.coefficient)});
  }
  if (last.factors.size() == 1) return evaluate(last.factors[0]);
  const Dim front = Term{1, {last.factors.begin(), last.factors.end() - 1}}.to_dim();
  return compute(Opcode::Multiply, {value(front), value(last.factors.back().to_dim())});
}

Register Assembler::evaluate(const Atom& atom) {
  const std::vector<Register> sides = values(atom.operands());
  switch (atom.kind()) {
    case Atom::Kind::FloorDiv: return compute(Opcode::FloorDiv, sides);
    case Atom::Kind::Mod: return compute(Opcode::Mod, sides);
    case Atom::Kind::Min: return compute(Opcode::Min, sides);
    case Atom::Kind::Max: return compute(Opcode::Max, sides);
    default: return compute(Opcode::Select, {value(atom.condition()), sides[0], sides[1]});
  }
}

Register Assembler::evaluate(const Cond& condition) {
  switch (condition.kind()) {
    case Cond::Kind::NonNegative: {
      const int64_t offset = condition.operand().constant_term();
      return compute(Opcode::Less, {constant(-1 - offset), value(condition.operand() - offset)});
    }
    case Cond::Kind::Zero: return compute(Opcode::Equal, {value(condition.operand()), constant(0)});
    case Cond::Kind::NonZero:
      return compute(Opcode::Select, {value(condition.operand()), constant(1), constant(0)});
    default: break;
  }
  const Opcode join = condition.kind() == Cond::Kind::And ? Opcode::Min : Opcode::Max;
  Register result = value(condition.parts()[0]);
  for (size_t i = 1; i < condition.parts().size(); ++i) {
    result = compute(join, {result, value(condition.parts()[i])});
  }
  return result;
}

std::vector<Register> Assembler::values(const std::vector<Dim>& dims) {
  std::vector<Register> registers;
  registers.reserve(dims.size());
  for (const Dim& dim : dims) registers.push_back(value(dim));
  return registers;
}

void Assembler::note_cost(const loops::Cost& cost) {
  vm::KernelInfo& kernel = program_.kernels.back();
  kernel.cost = {cost.operations.to_string(), cost.bytes.to_string()};
  SymbolNames names;
  std::ranges::set_union(cost.operations.symbols(), cost.bytes.symbols(),
                         std::back_inserter(names));
  for (const std::string& name : names) kernel.cost_symbols.push_back({name, value(symbol(name))});
}

void Assembler::conditionally(const std::function<void()>& body) {
  known_.emplace_back();
  body();
  known_.pop_back();
}

void Assembler::either(Register condition, const std::function<void()>& if_true,
                       const std::function<void()>& if_false) {
  const int32_t to_second = jump_if_zero(condition);
  conditionally(if_true);
  const int32_t to_end = jump();
  land(to_second);
  conditionally(if_false);
  land(to_end);
}

void Assembler::separately(const std::function<void()>& body) {
  auto known = std::exchange(known_, {});
  known_.resize(1);
  auto symbols = std::exchange(symbols_, {});
  body();
  known_ = std::move(known);
  symbols_ = std::move(symbols);
}

int32_t Assembler::jump() {
  emit(Opcode::Jump, {0});
  return here() - 1;
}

int32_t Assembler::jump_if_zero(Register condition) {
  emit(Opcode::JumpIfZero, {condition, 0});
  return here() - 1;
}

}  // namespace supple
