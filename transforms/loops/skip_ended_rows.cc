// Computes a loop's step only for the rows whose results it keeps.
//
//   p = matmul(x, w)                          p = matmul(x[steps and rows that are active], w)
//   loop t < T (h):                           loop t < T (h):
//     new = cell(p[t], matmul(h, r))    =>      rows = those that are active at t
//     yield where(t < lengths, new, h)          new = cell(p[those of t], matmul(h[rows], r))
//                                               yield where(t < lengths, new spread over rows, h)
//
// It applies to a counted loop whose mask does not depend on what the loop carries, so it covers
// sequence lengths in both directions, and masks with holes. A first loop finds the mask of every
// step. It costs a gather and a copy of the states in each step, so a branch keeps the original
// loop for the calls in which nearly all rows are active.

#include <algorithm>
#include <memory>
#include <ranges>

#include "ir/expr_rewrite.h"
#include "ir/ops.h"
#include "ir/ops/quantization.h"
#include "transforms/passes.h"
#include "transforms/simplify/partial_reads.h"

namespace supple {
namespace {

/// With fewer multiply-adds for a row in a step, gathering the rows would gain nothing.
constexpr double least_row_cost = 1 << 13;

/// A bool for each row of a step, which has them along the first axis.
struct StepMask {
  Var value;
  /// Which argument of a Where is needed only in the active rows. It is 1 if true means active.
  size_t argument = 1;

  bool operator==(const StepMask&) const = default;
};

/// The matrix of one column that the condition of a Where on matrices repeats, if there is one.
Var column_of_condition(const Binding& binding, const Dataflow& flow) {
  if (!binding.op.is<ops::Where>() || binding.results[0].tensor().rank() != 2) return {};
  const Shape& shape = binding.results[0].tensor().shape;
  const Index own_row{symbol("_row"), 0};
  Index index{own_row[0], symbol("_column")};
  Analyzer facts;
  for (const size_t axis : {0, 1}) {
    if (shape[axis] == 0) return {};
    facts.declare_index(index[axis], shape[axis]);
  }
  const Shape column{shape[0], 1};
  Var condition = binding.args[0];
  if (condition.tensor().shape != shape)
    return condition.tensor().shape == column ? condition : Var();
  while (condition.tensor().shape != column) {
    const Binding* maker = flow.producer(condition);
    const std::optional<Definition> copy = maker != nullptr ? stages_of(*maker) : std::nullopt;
    if (!copy || copy->stages().size() != 1) return {};
    const Expr read = substitute(copy->stages()[0].value, at_index(index));
    if (read.kind() != Expr::Kind::Load) return {};
    condition = maker->args[read.source()];
    index = map_dims(read.index(), [&](const Dim& dim) { return facts.simplify(dim); });
  }
  return index == own_row ? condition : Var();
}

/// One loop, with the parts of its body that one mask selects.
class MaskedSteps {
 public:
  MaskedSteps(const Binding& loop, const Dataflow& flow, StepMask mask)
      : loop_(loop),
        op_(*loop.op.as<ops::Loop>()),
        body_(*loop.blocks[0]),
        flow_(flow),
        locals_(loop),
        mask_(std::move(mask)),
        rows_(mask_.value.tensor().shape[0]),
        reads_(
            body_, flow,
            [&](const Binding& binding, size_t arg) { return picked_by(binding, arg); },
            [&](const Binding& binding) { return takes_a_step(binding); }) {}

  /// The multiply-adds that leaving out one row saves in a step. It is 0 if that can't be done.
  double row_cost(const SizeHints& hints) const {
    if (locals_.has_any(rows_.symbols()) || !mask_bindings()) return 0;
    double cost = 0;
    for (const Binding& binding : body_.bindings) {
      if (!binding.op.is<ops::MatMul>() || !reads_.is_computed_in_part(binding.results[0]))
        continue;
      cost += hints.nominal(binding.results[0].tensor().shape) *
              hints.nominal(binding.args[0].tensor().dim(-1)) / hints.nominal(rows_);
    }
    return cost;
  }

  Vars emit(Rewriter& rewriter, const Call& call) const {
    BlockBuilder& b = rewriter.builder();
    const Var masks = emit_masks(Rewriter(rewriter), call);
    const Var flags = b.emit(ops::Cast{DType::I64}, masks);
    const Dim all = element_count(b.shape_of(masks));
    const Dim total = b.read_part(b.emit(ops::ReduceSum{{{.axes = {0, 1}}}}, flags), all);
    const auto branch = [&](bool is_sparse) {
      Rewriter own = rewriter;
      for (const Binding* take : takes()) repeat_product(own, take->args[0], true);
      b.set_origin(loop_.origin);
      return is_sparse ? emit_sparse(own, call, emit_schedule(b, masks, flags, total))
                       : own.copy(call);
    };
    return b.if_else(
        lt(16 * total, 15 * all), [&] { return branch(true); }, [&] { return branch(false); });
  }

 private:
  /// Numbers the pairs of a step and a row that are active, step by step.
  struct Schedule {
    Dim trips;
    Dim rows;
    /// For each step, how many it has, and how many it and all before it have.
    Var counts;
    Var ends;
    /// For each pair, `step * rows + row`, and the row alone.
    Var pairs;
    Var pair_rows;
    /// For each step and row, its place among the step's active rows, or their count if it is none.
    Var places;
  };

  std::optional<Picked> picked_by(const Binding& binding, size_t arg) const {
    if (arg != mask_.argument || column_of_condition(binding, flow_) != mask_.value ||
        binding.args[arg].type() != binding.results[0].type()) {
      return std::nullopt;
    }
    return Picked::along(0, binding.args[arg], 0);
  }

  /// Whether it takes one step of a sequence from outside, such as the hoisted input product.
  bool takes_a_step(const Binding& binding) const {
    const auto* take = binding.op.as<ops::Take>();
    if (take == nullptr || locals_.has(binding.args[0]) || take->axis != 0) return false;
    const auto is_index_or_outer = [&](const std::string& name) {
      return name == op_.index.name() || !locals_.has_any(SymbolNames{name});
    };
    return std::ranges::all_of(take->index.symbols(), is_index_or_outer);
  }

  /// Those that compute the mask, in order. There are none if it depends on what the loop carries.
  std::optional<std::vector<const Binding*>> mask_bindings() const {
    std::unordered_set<Var> needed{mask_.value};
    std::vector<const Binding*> bindings;
    const auto is_needed = [&](const Var& value) { return needed.contains(value); };
    for (const Binding& binding : body_.bindings | std::views::reverse) {
      if (std::ranges::none_of(binding.results, is_needed)) continue;
      SymbolNames symbols = binding.op.symbols();
      std::erase(symbols, op_.index.name());
      if (binding.op.effect() != Effect::None || !binding.blocks.empty() ||
          locals_.has_any(symbols))
        return std::nullopt;
      needed.insert(binding.args.begin(), binding.args.end());
      bindings.insert(bindings.begin(), &binding);
    }
    if (std::ranges::any_of(body_.params, is_needed)) return std::nullopt;
    return bindings;
  }

  /// Of the steps of outer sequences, those of which only the active rows are read.
  std::vector<const Binding*> takes() const {
    std::vector<const Binding*> found;
    for (const auto& [step, picked] : reads_.goals()) {
      if (picked == Picked::along(0, step, 0)) found.push_back(flow_.producer(step));
    }
    std::ranges::sort(found);
    return found;
  }

  /// Emits an input product once more, with what decodes its operands, for one branch alone.
  void repeat_product(Rewriter& rewriter, const Var& value, bool is_product) const {
    const Binding* maker = flow_.producer(value);
    if (maker == nullptr ||
        !(is_product ? maker->op.is<ops::MatMul>() : maker->op.is<ops::Dequantize>()))
      return;
    if (is_product && !flow_.is_used_once(value)) return;
    if (is_product) repeat_product(rewriter, maker->args[0], false);
    rewriter.visit(*maker);
  }

  /// Whether each row is active in each step.
  Var emit_masks(Rewriter rewriter, const Call& call) const {
    BlockBuilder& b = rewriter.builder();
    const std::vector<const Binding*> bindings = *mask_bindings();
    return b.loop(
        call.op.as<ops::Loop>()->trips, {}, [&](const Dim& index, const Vars& /*carried*/) {
          rewriter.bind_symbol(op_.index, index);
          for (const Binding* binding : bindings) rewriter.visit(*binding);
          const Var mask = b.emit(ops::Reshape{{rewriter.map(rows_)}}, rewriter.map(mask_.value));
          return Vars{mask_.argument == 1 ? mask : b.emit(ops::Not{}, mask)};
        })[0];
  }

  Vars emit_sparse(Rewriter& rewriter, const Call& call, const Schedule& schedule) const {
    std::unordered_map<Var, Var> packed;
    for (const Binding* take : takes())
      packed[take->results[0]] = emit_packed(rewriter, *take, schedule);
    return rewriter.builder().loop(schedule.trips, call.args,
                                   [&](const Dim& index, const Vars& carried) {
                                     rewriter.bind_symbol(op_.index, index);
                                     rewriter.enter(body_, carried);
                                     emit_step(rewriter, index, schedule, packed);
                                     return rewriter.map(body_.results);
                                   });
  }

  static Schedule emit_schedule(BlockBuilder& b, const Var& masks, const Var& flags,
                                const Dim& total) {
    Schedule s{b.shape_of(masks)[0], b.shape_of(masks)[1]};
    const Dim all = s.trips * s.rows;
    s.counts = b.emit(ops::ReduceSum{{{.axes = {1}}}}, flags);
    s.ends = b.emit(ops::Scan{}, s.counts);
    const Var within_steps = b.emit(ops::Subtract{}, b.emit(ops::Scan{1}, flags), flags);
    const auto as_column = [&](const Var& vector) {
      return b.emit(ops::Reshape{{s.trips, 1}}, vector);
    };
    s.places = b.emit(ops::Where{}, masks, within_steps, as_column(s.counts));

    const Var starts = as_column(b.emit(ops::Subtract{}, s.ends, s.counts));
    const Var numbers =
        b.emit(ops::Where{}, masks, b.emit(ops::Add{}, starts, within_steps), b.integer(-1));
    s.pairs = b.emit(ops::Scatter{}, b.emit(ops::Iota{total}), b.emit(ops::Reshape{{all}}, numbers),
                     b.emit(ops::Iota{all}));
    s.pair_rows = b.emit(ops::Remainder{}, s.pairs, b.integer(s.rows));
    return s;
  }

  /// What a Take gives for each active pair.
  Var emit_packed(Rewriter& rewriter, const Binding& take, const Schedule& s) const {
    BlockBuilder& b = rewriter.builder();
    const Var sequence = rewriter.map(take.args[0]);
    Shape flat = b.shape_of(sequence);
    flat[1] = flat[0] * s.rows;
    flat.erase(flat.begin());
    const Var positions =
        b.compute({s.pairs, s.pair_rows}, [&](Definition& d, const std::vector<Operand>& in) {
          return d.tabulate(in[0].shape, [&](const Index& at) {
            return d.lookup(in[0](at) / index_value(s.rows), s.trips, [&](const Dim& step) {
              rewriter.bind_symbol(op_.index, step);
              return index_value(rewriter.map(take.op.as<ops::Take>()->index) * s.rows) + in[1](at);
            });
          });
        });
    return b.emit(ops::Gather{}, b.emit(ops::Reshape{flat}, sequence), positions);
  }

  void emit_step(Rewriter& rewriter, const Dim& index, const Schedule& s,
                 const std::unordered_map<Var, Var>& packed) const {
    BlockBuilder& b = rewriter.builder();
    b.set_origin(loop_.origin);
    const auto of_step = [&](const Var& all) { return b.emit(ops::Take{0, index}, all); };
    const Dim count = b.read_part(of_step(s.counts), s.rows);
    const ops::Slice own{0, b.read_integer(of_step(s.ends)) - count, count};
    const Var rows = b.emit(own, s.pair_rows);
    const auto leaf = [&](const Var& old, const Picked& picked) {
      if (packed.contains(old)) return b.emit(own, packed.at(old));
      return PartialReads::pick(rewriter, old, picked, count, [&](const Var& tensor, int64_t axis) {
        return b.emit(ops::Gather{axis}, tensor, rows);
      });
    };
    PartialReads::Parts parts;
    for (const Binding& binding : body_.bindings) {
      const std::optional<Picked> picked = picked_by(binding, mask_.argument);
      if (!picked || !reads_.is_computed_in_part(binding.args[mask_.argument])) {
        rewriter.visit(binding);
        continue;
      }
      b.set_origin(binding.origin);
      Vars args = rewriter.map(binding.args);
      const Var part =
          reads_.emit(rewriter, binding.args[mask_.argument], *picked, count, leaf, parts);
      args[mask_.argument] = spread(b, part, of_step(s.places));
      rewriter.bind(binding.results[0], b.emit(ops::Where{}, args));
    }
  }

  /// The active rows at their places in the batch, and zeros between them.
  static Var spread(BlockBuilder& b, const Var& part, const Var& places) {
    return b.compute({part, places}, [](Definition& d, const std::vector<Operand>& in) {
      const Dim& count = in[0].shape[0];
      return d.tabulate({in[1].shape[0], in[0].shape[1]}, [&](const Index& at) {
        return d.lookup(in[1]({at[0]}), count + 1, [&](const Dim& place) {
          return guard(lt(place, count), in[0]({place, at[1]}), literal(in[0].dtype, 0));
        });
      });
    });
  }

  const Binding& loop_;
  const ops::Loop& op_;
  const Block& body_;
  const Dataflow& flow_;
  LoopLocals locals_;
  StepMask mask_;
  Dim rows_;
  PartialReads reads_;
};

/// For the mask that saves most, if one saves enough.
std::unique_ptr<MaskedSteps> plan_steps(const Binding& loop, const Dataflow& flow,
                                        const SizeHints& hints) {
  std::vector<StepMask> tried;
  std::unique_ptr<MaskedSteps> best;
  double most = least_row_cost;
  for (const Binding& binding : loop.blocks[0]->bindings) {
    for (const size_t argument : {1, 2}) {
      const StepMask mask{column_of_condition(binding, flow), argument};
      if (!mask.value || std::ranges::count(tried, mask) > 0) continue;
      tried.push_back(mask);
      auto steps = std::make_unique<MaskedSteps>(loop, flow, mask);
      if (const double cost = steps->row_cost(hints); cost >= most) {
        most = cost;
        best = std::move(steps);
      }
    }
  }
  return best;
}

}  // namespace

Function skip_ended_rows(const Function& function, const SizeHints& hints) {
  if (loop_depth(*function.body) == 0) return function;
  const Dataflow flow(*function.body);
  std::unordered_map<const Binding*, std::unique_ptr<MaskedSteps>> plans;
  for_each_binding(*function.body, [&](const Binding& binding) {
    const auto* loop = binding.op.as<ops::Loop>();
    if (loop == nullptr || loop->conditional) return;
    if (auto steps = plan_steps(binding, flow, hints)) plans[&binding] = std::move(steps);
  });
  if (plans.empty()) return function;
  const Function masked =
      rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
        const auto plan = plans.find(&call.original);
        return plan == plans.end() ? unchanged : Replacement(plan->second->emit(rewriter, call));
      });
  // That moves the gathers of the active pairs before the input products.
  return hoist_slices(eliminate_dead_code(masked));
}

}  // namespace supple
