#include "frontends/onnx/axes/row_independence.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/expr_rewrite.h"
#include "ir/ops/core.h"
#include "ir/ops/ordered.h"

namespace supple::onnx {
namespace {

using MaybeDependence = std::optional<RowDependence>;

/// The shape of a tensor, or of an array's elements.
Shape element_shape(const Type& type) {
  if (const auto* tensor = std::get_if<TensorType>(&type)) return tensor->shape;
  return std::get<ArrayType>(type).element.value_or(TensorType{}).shape;
}

/// A value is sound if it is the same for all rows, or has one axis of rows that each follow the
/// same rule. A row may take several places along it, as in `12 * rows` for the heads of attention.
/// This follows the other values forwards, since they do no harm unless they reach a result.
class Prover {
 public:
  explicit Prover(Dim rows) : rows_(std::move(rows)) {}

  MaybeDependence prove(const Block& body) {
    Analyzer facts;
    for (const Dim& size : body.binds) facts.declare(size);
    MaybeDependence finding = visit(body, facts);
    for (const Binding& binding : body.bindings) {
      const auto is_merged_output = [&](const Var& result) {
        return std::ranges::count(body.results, result) > 0 &&
               merges_rows(element_shape(result.type()));
      };
      if (!finding && std::ranges::any_of(binding.results, is_merged_output))
        finding = loses_rows(binding);
    }
    return finding && finding->rows_interact ? finding : limit_ ? limit_ : finding;
  }

 private:
  /// What is wrong with the block's results.
  MaybeDependence visit(const Block& block, Analyzer facts) {
    for (const Binding& binding : block.bindings) {
      if (const auto* check = binding.op.as<ops::Check>()) {
        visit_check(*check, binding, facts);
      } else if (const MaybeDependence finding = examine(binding, facts)) {
        for (const Var& result : binding.results) unsound_values_[result] = *finding;
        for (const Dim& size : binding.binds) unsound_symbols_[size.name()] = *finding;
      }
    }
    return inherited(block.results, {});
  }

  void visit_check(const ops::Check& check, const Binding& binding, Analyzer& facts) {
    if (!check.condition.uses(rows_.name())) {
      facts.assume(check.condition);
    } else if (!limit_ && !facts.proves(check.condition || eq(rows_, 0))) {
      limit_ = {fmt::format("{} works only if {}", binding.origin, check.condition)};
    }
  }

  MaybeDependence inherited(const Vars& values, const SymbolNames& symbols) const {
    MaybeDependence worst;
    const auto note = [&](const auto& unsound, const auto& key) {
      const auto found = unsound.find(key);
      if (found != unsound.end() && !(worst && worst->rows_interact)) worst = found->second;
    };
    for (const Var& value : values) note(unsound_values_, value);
    for (const std::string& name : symbols) note(unsound_symbols_, name);
    return worst;
  }

  MaybeDependence examine(const Binding& binding, const Analyzer& facts) {
    const SymbolNames symbols = binding.op.symbols();
    if (MaybeDependence finding = inherited(binding.args, symbols)) return finding;
    if (binding.op.effect() == Effect::Random) {
      return RowDependence{binding.origin + " must draw anew for each row"};
    }
    for (const Var& result : binding.results) {
      if (!is_regular(element_shape(result.type()))) return loses_rows(binding);
    }
    const bool of_tensors = std::ranges::all_of(binding.args, &Var::is_tensor) &&
                            std::ranges::all_of(binding.results, &Var::is_tensor);
    if (of_tensors && binding.blocks.empty() && binding.binds.empty()) {
      return examine_stages(binding, facts);
    }

    // Control flow and arrays pass values on whole, so it is enough that the types keep the rows.
    if (std::ranges::count(symbols, rows_.name()) > 0) return interacts(binding);
    for (const Var& result : binding.results) {
      if (hides_a_size(result, binding.binds)) return loses_rows(binding);
    }
    for (const auto& block : binding.blocks) {
      for (const Var& parameter : block->params) {
        if (hides_a_size(parameter, block->binds)) return loses_rows(binding);
      }
      Analyzer inner = facts;
      if (const auto* loop = binding.op.as<ops::Loop>())
        inner.declare_index(loop->index, loop->trips);
      if (MaybeDependence finding = visit(*block, inner)) return finding;
    }
    return std::nullopt;
  }

  MaybeDependence examine_stages(const Binding& binding, const Analyzer& facts) const {
    std::vector<Type> types;
    std::vector<Shape> sources;
    for (const Var& arg : binding.args) {
      types.push_back(arg.type());
      sources.push_back(arg.tensor().shape);
    }
    Definition definition(types, facts);
    binding.op.define(definition);
    if (definition.result_sources().empty()) return examine_primitive(binding);
    for (const Definition::Stage& stage : definition.stages()) {
      if (!is_regular(stage.shape)) return loses_rows(binding);
      if (!stays_in_its_row(stage, sources, facts)) {
        const bool is_merged =
            merges_rows(stage.shape) ||
            std::ranges::any_of(sources, [&](const Shape& each) { return merges_rows(each); });
        return is_merged ? loses_rows(binding) : interacts(binding);
      }
      sources.push_back(stage.shape);
    }
    for (size_t i = 0; i < definition.result_sources().size(); ++i) {
      const Shape& defined = sources[definition.result_sources()[i]];
      if (row_axis(defined) != row_axis(binding.results[i].tensor().shape))
        return loses_rows(binding);
    }
    return std::nullopt;
  }

  /// An operator without stages does not show what it reads.
  MaybeDependence examine_primitive(const Binding& binding) const {
    if (const auto* scan = binding.op.as<ops::Scan>()) {
      return binding.args[0].tensor().dim(scan->axis).uses(rows_.name())
                 ? MaybeDependence(interacts(binding))
                 : std::nullopt;
    }
    const auto has_rows = [&](const Var& value) {
      return row_axis(value.tensor().shape).has_value();
    };
    if (std::ranges::none_of(binding.args, has_rows) &&
        std::ranges::count(binding.op.symbols(), rows_.name()) == 0) {
      return std::nullopt;
    }
    return RowDependence{binding.origin + " is not known to keep the rows apart"};
  }

  /// Whether the position along the rows serves to read the same row of sources, and nothing else.
  bool stays_in_its_row(const Definition::Stage& stage, const std::vector<Shape>& sources,
                        const Analyzer& facts) const {
    Shape shape = stage.shape;
    Expr value = stage.value;
    std::optional<Dim> row;
    if (const std::optional<int64_t> axis = row_axis(shape)) {
      row = axis_symbol(*axis);
      if (const Dim places = *places_per_row(shape[*axis]); places != 1) {
        // The place within the row becomes an axis of its own.
        value = substitute(value, {{row->name(), *row * places + axis_symbol(std::ssize(shape))}});
        shape[*axis] = rows_;
        shape.push_back(places);
      }
    }
    bool reads_another_row = false;
    const Expr rule = transform(simplify({value}, within(shape, facts)), [&](const Expr& expr) {
      if (expr.kind() != Expr::Kind::Load) return expr;
      const Shape& source = sources[expr.source()];
      const std::optional<int64_t> axis = row_axis(source);
      if (!axis) return expr;
      // A place that is the same for all rows lies within the row, since one row alone has no more.
      Index index = expr.index();
      const int64_t places = *places_per_row(source[*axis]);
      index[*axis] = index[*axis] - row.value_or(0) * places;
      reads_another_row = reads_another_row || !row || (places == 1 && index[*axis] != 0);
      return load(expr.dtype(), expr.source(), index);
    })[0];
    return !reads_another_row && !rule.uses(rows_) && !(row && rule.uses(*row));
  }

  std::optional<int64_t> places_per_row(const Dim& size) const {
    const std::optional<int64_t> places = size.substitute({{rows_.name(), 1}}).constant();
    return places > 0 && size == rows_ * *places ? places : std::nullopt;
  }

  std::optional<int64_t> row_axis(const Shape& shape) const {
    const auto found = std::ranges::find_if(
        shape, [&](const Dim& size) { return places_per_row(size).has_value(); });
    return found == shape.end() ? std::nullopt : std::optional(found - shape.begin());
  }

  bool merges_rows(const Shape& shape) const {
    return row_axis(shape) && std::ranges::count(shape, rows_) == 0;
  }

  /// Whether the number of rows is in one axis of rows, or no part of any size.
  bool is_regular(const Shape& shape) const {
    return std::ranges::count_if(shape, [&](const Dim& size) { return size.uses(rows_.name()); }) ==
           (row_axis(shape) ? 1 : 0);
  }

  /// A size that varies might be the number of rows.
  static bool hides_a_size(const Var& value, const Shape& fresh) {
    return std::ranges::any_of(element_shape(value.type()), [&](const Dim& size) {
      return size == varying_size() || std::ranges::count(fresh, size) > 0;
    });
  }

  static RowDependence loses_rows(const Binding& binding) {
    return {binding.origin + " does not keep the batch as an axis of its own"};
  }

  RowDependence interacts(const Binding& binding) const {
    // Past a check that limits the batch, operators are written for that size, and show nothing.
    return {binding.origin + " depends on the batch as a whole", !limit_};
  }

  Dim rows_;
  MaybeDependence limit_;
  std::unordered_map<Var, RowDependence> unsound_values_;
  std::map<std::string, RowDependence> unsound_symbols_;
};

}  // namespace

std::optional<RowDependence> find_row_dependence(const Function& function, const Dim& rows) {
  return Prover(rows).prove(*function.body);
}

}  // namespace supple::onnx
