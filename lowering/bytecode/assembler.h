#pragma once

#include <functional>
#include <map>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "ir/kernel.h"
#include "vm/format/program.h"

namespace supple {

/// Appends instructions to a program, and computes each integer expression once.
class Assembler {
 public:
  explicit Assembler(vm::Program& program) : program_(program), known_(1) {}

  vm::Register fresh();
  void emit(vm::Opcode opcode, std::vector<int32_t> operands);
  /// Emits an instruction whose first operand is a fresh register, and gives that.
  vm::Register compute(vm::Opcode opcode, std::vector<int32_t> operands);
  /// Sets all the targets at once, as if from temporaries.
  void move(const std::vector<vm::Register>& targets, std::vector<vm::Register> sources);

  void bind(const Dim& symbol, vm::Register location) { symbols_[symbol.name()] = location; }
  vm::Register value(const Dim& dim);
  /// 0 or 1.
  vm::Register value(const Cond& condition);
  std::vector<vm::Register> values(const std::vector<Dim>& dims);

  /// Who an overflow in the arithmetic that follows is blamed on.
  struct Blame {
    std::string origin;
    /// For a formula that serves many nodes: whom to blame instead, by the product in a term.
    const std::unordered_map<Dim, std::string>* by_product = nullptr;
  };
  void blaming(Blame blame, const std::function<void()>& body);

  /// Gives the program's last kernel its formulas, and the places of their symbols.
  void note_cost(const loops::Cost& cost);

  /// Runs `body`, and forgets what it computed, since that code may be skipped.
  void conditionally(const std::function<void()>& body);
  void either(vm::Register condition, const std::function<void()>& if_true,
              const std::function<void()>& if_false);
  /// Runs `body` as if nothing had been computed, and then restores the symbols' registers.
  void separately(const std::function<void()>& body);
  int32_t here() const { return static_cast<int32_t>(program_.code.size()); }
  /// Emits a jump without its target, and gives its position for `land`.
  int32_t jump();
  int32_t jump_if_zero(vm::Register condition);
  void land(int32_t jump) { program_.code[jump].operands.back() = here(); }

 private:
  using Formula = std::variant<Dim, Cond>;

  vm::Register constant(int64_t value);
  void note_origin(vm::Register result);
  const std::string& origin_of(const Dim& dim) const;
  vm::Register compute_once(const Formula& formula);
  vm::Register evaluate(const Cond& condition);
  vm::Register evaluate(const Dim& dim);
  vm::Register evaluate(const Atom& atom);

  vm::Program& program_;
  std::map<int64_t, vm::Register> constants_;
  std::map<std::string, vm::Register> symbols_;
  Blame blame_;
  /// Where the program's messages have each origin.
  std::map<std::string, int64_t> origins_;
  std::vector<std::unordered_map<Formula, vm::Register>> known_;
};

}  // namespace supple
