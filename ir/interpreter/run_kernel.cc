// Runs a kernel in order. For speed, an innermost loop runs many iterations at once, one statement
// after another, wherever their addresses show that none depends on another. It never relies on a
// loop's kind, since a wrong kind is one of the faults that the interpreter must show.

#include "ir/interpreter/run_kernel.h"

#include <array>
#include <deque>
#include <set>
#include <unordered_map>

#include "ir/expr_rewrite.h"
#include "ir/interpreter/cells.h"
#include "ir/interpreter/index_plan.h"
#include "ir/loops/counts.h"
#include "support/interrupt.h"

namespace supple::interpreter {
namespace {

using namespace loops;

constexpr int64_t most_iterations_at_once = 64;

/// Whether the loop only computes and stores, carries no variable, and has indices that move by
/// equal steps.
bool is_straight(const For& loop) {
  const auto is_linear = [&](const Dim& index) {
    return index.coefficient_of(loop.index.name()).has_value();
  };
  const auto has_linear_indices = [&](const Expr& value) {
    return std::ranges::all_of(post_order({value}), [&](const Expr& node) {
      return std::ranges::all_of(node.index(), is_linear);
    });
  };
  std::set<std::string> declared;
  return std::ranges::all_of(loop.body, [&](const Stmt& stmt) {
    if (const auto* write = stmt.as<Store>())
      return is_linear(write->offset) && has_linear_indices(write->value);
    const auto* assign = stmt.as<Assign>();
    if (assign == nullptr) return stmt.as<Prefetch>() != nullptr;
    if (assign->declares) declared.insert(assign->variable);
    return declared.contains(assign->variable) && has_linear_indices(assign->value);
  });
}

class KernelRun {
 public:
  KernelRun(const Kernel& kernel, SymbolValues symbols, const std::vector<Tensor>& tensors)
      : kernel_(kernel),
        symbols_(std::move(symbols)),
        has_work_(loops::work_of(kernel).evaluate(symbols_) > 0),
        memory_(kernel.buffers.size()) {
    for (size_t i = 0; i < memory_.size(); ++i) {
      const Buffer& buffer = kernel.buffers[i];
      if (buffer.role == Buffer::Role::Window) continue;
      const std::vector<int64_t> shape = sizes_at(buffer.type, symbols_);
      const Tensor declared(buffer.type.dtype, shape, nullptr);
      const bool is_local = buffer.role > Buffer::Role::Output;
      const Tensor tensor = is_local ? poisoned(buffer.type.dtype, shape) : tensors.at(i);
      if (tensor.dtype() != declared.dtype() || tensor.size() != declared.size()) {
        internal_error("kernel {} is given {} for {}: {}", kernel.name, tensor, buffer.name,
                       declared);
      }
      memory_[i] = {.tensor = tensor, .size = tensor.size()};
    }
  }

  void run() {
    std::vector<Plan> plans;
    run(kernel_.body, plans);
  }

 private:
  /// A buffer's elements start at `offset` in `tensor`. A window that is not placed has none.
  struct Memory {
    Tensor tensor;
    int64_t size = 0;
    int64_t offset = 0;
    bool reads_zeros = false;
  };

  /// An index over the iterations that run at once, and the buffer that it reads or writes, if any.
  struct Walk {
    IndexPlan start;
    IndexPlan slope;
    int64_t buffer = -1;
    bool writes = false;
    int64_t first = 0;
    int64_t step = 0;
  };

  /// A node of an expression, or what a statement does with its value. Its operands are the cells
  /// of earlier steps or of variables.
  struct Step {
    enum class Kind : uint8_t { Index, Load, Apply, Copy, Broadcast, Store };
    Kind kind;
    Expr expr;
    std::array<const Cell*, 3> operands{};
    Cell* cells = nullptr;
    Walk* walk = nullptr;
  };

  /// Assignments and stores, ready to run for up to `lanes` iterations.
  struct Program {
    int64_t lanes = 1;
    std::string index;
    std::set<std::string> own_variables;
    std::vector<Step> steps;
    std::deque<Walk> walks;
    std::deque<std::vector<Cell>> cells;
  };

  /// What is worked out for a statement when it first runs.
  struct Plan {
    std::optional<IndexPlan> size;
    int64_t* symbol = nullptr;
    std::unique_ptr<Program> program;
    std::array<std::vector<Plan>, 2> bodies;
  };

  void run(const Body& body, std::vector<Plan>& plans) {
    plans.resize(body.size());
    for (size_t i = 0; i < body.size(); ++i) {
      std::visit([&](const auto& each) { run(each, plans[i]); },
                 static_cast<const Stmt::variant&>(body[i]));
    }
  }

  /// The value of `size`. It also makes `plan.symbol` refer to that of `symbol`.
  int64_t enter(Plan& plan, const Dim& symbol, const Dim& size) {
    if (!plan.size) {
      plan.size.emplace(size, symbols_);
      plan.symbol = &symbols_[symbol.name()];
    }
    return plan.size->value();
  }

  void run(const For& loop, Plan& plan) {
    const int64_t extent = enter(plan, loop.index, loop.extent);
    int64_t& index = *plan.symbol;
    if (extent > 0 && !plan.program && plan.bodies[0].empty() && is_straight(loop)) {
      index = 0;
      plan.program = program_of(loop);
    }
    if (!plan.program) {
      poll_interrupt();
      for (index = 0; index < extent; ++index) run(loop.body, plan.bodies[0]);
      return;
    }
    Program& program = *plan.program;
    for (index = 0; index < extent;) {
      const int64_t end = index + std::min(extent - index, program.lanes);
      locate(program);
      if (are_independent(program, end - index)) {
        execute(program, end - index);
        index = end;
      }
      for (; index < end; ++index) run_once(program);
    }
  }

  void run(const Branch& branch, Plan& plan) {
    const bool holds = branch.condition.evaluate(symbols_);
    run(holds ? branch.if_true : branch.if_false, plan.bodies[holds ? 0 : 1]);
  }

  void run(const LetIndex& let, Plan& plan) {
    const int64_t value = enter(plan, let.symbol, let.value);
    *plan.symbol = value;
  }

  void run(const CheckIndex& check, Plan& plan) {
    run(Assign{"", check.position}, plan);
    const int64_t extent = enter(plan, check.symbol, check.extent);
    *plan.symbol = checked_index(variables_[""][0], extent);
  }

  template <class Statement>
    requires std::same_as<Statement, Assign> || std::same_as<Statement, Store>
  void run(const Statement& statement, Plan& plan) {
    if (!plan.program) {
      plan.program = std::make_unique<Program>();
      add(*plan.program, statement);
    }
    run_once(*plan.program);
  }

  void run(const Window& window, Plan& /*plan*/) {
    const Memory source = memory_.at(window.source);
    memory_.at(window.buffer) = {
        .tensor = source.tensor,
        .size = element_count(kernel_.buffers[window.buffer].type.shape).evaluate(symbols_),
        .offset = source.offset + window.offset.evaluate(symbols_),
        .reads_zeros = source.reads_zeros || !window.valid.evaluate(symbols_)};
  }

  void run(const Prefetch& /*hint*/, Plan& /*plan*/) {}
  void run(const Barrier& /*barrier*/, Plan& /*plan*/) {}

  std::unique_ptr<Program> program_of(const For& loop) {
    auto program = std::make_unique<Program>();
    program->index = loop.index.name();
    program->lanes = std::min(loop.extent.constant().value_or(INT64_MAX), most_iterations_at_once);
    for (const Stmt& stmt : loop.body) {
      if (const auto* assign = stmt.as<Assign>()) add(*program, *assign);
      if (const auto* write = stmt.as<Store>()) add(*program, *write);
    }
    return program;
  }

  void add(Program& program, const Assign& assign) {
    const Cell* value = add(program, assign.value);
    program.steps.push_back({Step::Kind::Copy, {}, {value}, variables_[assign.variable].data()});
    program.own_variables.insert(assign.variable);
  }

  void add(Program& program, const Store& write) {
    if (!has_work_ && kernel_.buffers.at(write.buffer).role == Buffer::Role::Output) {
      internal_error("kernel {} writes though its work is 0, so a VM would skip it", kernel_.name);
    }
    const Expr present =
        write.atomic ? load(write.value.dtype(), write.buffer, {write.offset}) : Expr();
    const Cell* value =
        add(program, present ? call(*write.atomic, {present, write.value}) : write.value);
    Walk* walk = add_walk(program, write.offset, write.buffer);
    walk->writes = true;
    program.steps.push_back({Step::Kind::Store, {}, {value}, nullptr, walk});
  }

  Walk* add_walk(Program& program, const Dim& index, int64_t buffer) const {
    const Dim slope = program.index.empty() ? 0 : index.coefficient_of(program.index).value();
    return &program.walks.emplace_back(Walk{{index, symbols_}, {slope, symbols_}, buffer});
  }

  /// Gives the cells in which the steps leave the value.
  const Cell* add(Program& program, const Expr& root) {
    std::unordered_map<Expr, const Cell*> values;
    for (const Expr& expr : post_order({root})) {
      if (expr.kind() == Expr::Kind::Variable && program.own_variables.contains(expr.name())) {
        values[expr] = variables_.at(expr.name()).data();
        continue;
      }
      Cell* cells = program.cells.emplace_back(program.lanes, expr.integer_value()).data();
      values[expr] = cells;
      Step step{Step::Kind::Apply, expr, {}, cells};
      switch (expr.kind()) {
        case Expr::Kind::Literal: continue;
        case Expr::Kind::IndexValue:
          step.kind = Step::Kind::Index;
          step.walk = add_walk(program, expr.index()[0], -1);
          break;
        case Expr::Kind::Load:
          step.kind = Step::Kind::Load;
          step.walk = add_walk(program, expr.index().at(0), expr.source());
          break;
        case Expr::Kind::Variable:
          step.kind = Step::Kind::Broadcast;
          step.operands[0] = variables_.at(expr.name()).data();
          break;
        case Expr::Kind::Apply:
          std::ranges::transform(expr.operands(), step.operands.begin(),
                                 [&](const Expr& operand) { return values.at(operand); });
          break;
        default: internal_error("kernel {} holds a guard, lookup or reduction", kernel_.name);
      }
      program.steps.push_back(step);
    }
    return values.at(root);
  }

  static void locate(Program& program) {
    for (Walk& walk : program.walks) {
      walk.first = walk.start.value();
      walk.step = walk.slope.value();
    }
  }

  bool is_inside(int64_t buffer, int64_t offset) const {
    const Memory& memory = memory_.at(buffer);
    if (offset < 0 || offset >= memory.size) return false;
    const int64_t position = memory.offset + offset;
    return memory.reads_zeros || (position >= 0 && position < memory.tensor.size());
  }

  /// Whether so many iterations stay within their buffers, and none touches what another writes.
  bool are_independent(const Program& program, int64_t count) {
    reaches_.clear();
    for (const Walk& walk : program.walks) {
      int64_t last = 0;
      if (__builtin_mul_overflow(walk.step, count - 1, &last) ||
          __builtin_add_overflow(last, walk.first, &last) || (walk.writes && walk.step == 0))
        return false;
      if (walk.buffer < 0) continue;
      if (!is_inside(walk.buffer, walk.first) || !is_inside(walk.buffer, last)) return false;
      const Memory& memory = memory_[walk.buffer];
      if (memory.reads_zeros) continue;
      const int64_t size = size_of(memory.tensor.dtype());
      const auto address = [&](int64_t offset) {
        return reinterpret_cast<intptr_t>(memory.tensor.data()) + (memory.offset + offset) * size;
      };
      reaches_.push_back({address(std::min(walk.first, last)),
                          address(std::max(walk.first, last)) + size, walk.step, walk.writes});
    }
    for (const Reach& written : reaches_) {
      const auto meets = [&](const Reach& other) {
        const bool moves_along =
            other.begin == written.begin && other.end == written.end && other.step == written.step;
        return other.begin < written.end && written.begin < other.end && !moves_along;
      };
      if (written.writes && std::ranges::any_of(reaches_, meets)) return false;
    }
    return true;
  }

  void run_once(Program& program) {
    for (Walk& walk : program.walks) {
      walk.first = walk.start.value();
      if (walk.buffer < 0 || is_inside(walk.buffer, walk.first)) continue;
      const Memory& memory = memory_[walk.buffer];
      const bool is_own = walk.first < 0 || walk.first >= memory.size;
      internal_error("kernel {} reaches position {} of {}{}, which has {} elements", kernel_.name,
                     walk.first + (is_own ? 0 : memory.offset), is_own ? "" : "the source of ",
                     kernel_.buffers[walk.buffer].name,
                     is_own ? memory.size : memory.tensor.size());
    }
    execute(program, 1);
  }

  void execute(const Program& program, int64_t count) {
    for (const Step& step : program.steps) {
      const std::span<Cell> cells(step.cells, step.cells == nullptr ? 0 : count);
      switch (step.kind) {
        case Step::Kind::Apply:
          apply(step.expr, std::span(step.operands).first(step.expr.operands().size()), cells);
          break;
        case Step::Kind::Copy: std::copy_n(step.operands[0], count, step.cells); break;
        case Step::Kind::Broadcast: std::ranges::fill(cells, *step.operands[0]); break;
        case Step::Kind::Index: trace(*step.walk, cells); break;
        case Step::Kind::Load: read(*step.walk, cells); break;
        case Step::Kind::Store: write(*step.walk, {step.operands[0], static_cast<size_t>(count)});
      }
    }
  }

  static void trace(const Walk& walk, std::span<Cell> cells) {
    for (int64_t i = 0; i < std::ssize(cells); ++i) cells[i] = walk.first + i * walk.step;
  }

  void read(const Walk& walk, std::span<Cell> cells) const {
    const Memory& memory = memory_[walk.buffer];
    if (memory.reads_zeros) return std::fill(cells.begin(), cells.end(), 0);
    trace(walk, cells);
    gather(memory.tensor, memory.offset, cells.data(), cells);
  }

  void write(const Walk& walk, std::span<const Cell> cells) const {
    const Memory& memory = memory_[walk.buffer];
    const int64_t first = memory.offset + walk.first;
    if (walk.step == 1) return store(memory.tensor, first, cells);
    for (int64_t i = 0; i < std::ssize(cells); ++i)
      store(memory.tensor, first + i * walk.step, cells.subspan(i, 1));
  }

  /// The addresses that a walk covers.
  struct Reach {
    intptr_t begin;
    intptr_t end;
    int64_t step;
    bool writes;
  };

  const Kernel& kernel_;
  SymbolValues symbols_;
  bool has_work_;
  std::vector<Memory> memory_;
  /// Outside the loop that declares it, only a variable's first cell counts.
  std::unordered_map<std::string, std::array<Cell, most_iterations_at_once>> variables_;
  std::vector<Reach> reaches_;
};

}  // namespace

void run_kernel(const Kernel& kernel, SymbolValues symbols, const std::vector<Tensor>& tensors) {
  KernelRun(kernel, std::move(symbols), tensors).run();
}

std::vector<int64_t> sizes_at(const TensorType& type, const SymbolValues& symbols) {
  std::vector<int64_t> sizes;
  for (const Dim& dim : type.shape) sizes.push_back(dim.evaluate(symbols));
  return sizes;
}

}  // namespace supple::interpreter
