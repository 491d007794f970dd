// Lists the tensors that could be masks, by their shapes and types alone.
//
//   mask: i64[batch, seq]          1 or 0 could mark the real positions
//   bias: f32[batch, 1, 1, seq]    likewise, or 0 could, with something very low in the padding
//   equal(ids, 0)                  true or false could
//   lengths: i32[batch]            it could count them

#include "transforms/padding/masks.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "ir/ops.h"
#include "transforms/analysis/input_symbols.h"
#include "transforms/dataflow.h"

namespace supple {
namespace {

/// What the additive masks that people write hold at most. The first also covers bf16's -9984.
constexpr double additive_limits[] = {-9.9e3, -9.9e8, -9.9e29};

Shape without_ones(Shape shape) {
  std::erase(shape, Dim(1));
  return shape;
}

/// Token numbers are no mask: they only select rows of a table.
bool is_only_an_index(const Dataflow& flow, const Var& value) {
  return std::ranges::all_of(flow.users(value), [&](const Binding* user) {
    if (user == nullptr) return false;
    const Op& op = user->op;
    if (op.is<ops::Gather>()) return user->args[0] != value;
    const bool only_moves = op.is<ops::Reshape>() || op.is<ops::Transpose>() || op.is<ops::Cast>();
    return only_moves && is_only_an_index(flow, user->results[0]);
  });
}

/// The computed bools from the last back, and then the inputs. A mask is needed before the real
/// work is done, so it must not depend on that.
Vars tensors_that_could_mask(const Block& body) {
  const Dataflow flow(body);
  std::unordered_set<Var> from_inputs(body.params.begin(), body.params.end());
  std::unordered_set<Var> costly;
  Vars found;
  for (const Binding& binding : body.bindings) {
    const auto reads = [&](const std::unordered_set<Var>& values) {
      return std::ranges::any_of(binding.args,
                                 [&](const Var& arg) { return values.contains(arg); });
    };
    const Op& op = binding.op;
    if (reads(costly) || !binding.blocks.empty() || op.is<ops::MatMul>() || op.is<ops::Conv>()) {
      costly.insert(binding.results.begin(), binding.results.end());
    } else if (reads(from_inputs)) {
      for (const Var& result : binding.results) {
        from_inputs.insert(result);
        if (result.is_tensor() && result.tensor().dtype == DType::Bool) found.push_back(result);
      }
    }
  }
  std::ranges::reverse(found);
  for (const Var& input : body.params) {
    if (input.is_tensor() && !is_only_an_index(flow, input)) found.push_back(input);
  }
  return found;
}

}  // namespace

Expr Mask::marks(bool as_real, const Operand& tensor, const RowAxes& axes, const Dim& row,
                 const Dim& position) const {
  const Expr element = tensor(map_dims(tensor.shape, [&](const Dim& size) {
    return size == axes.length ? position : size == axes.batch ? row : 0;
  }));
  if (kind == Kind::Lengths) {
    const Expr is_within = call(Fn::Less, {index_value(position), cast(DType::I64, element)});
    return as_real ? is_within : call(Fn::Not, {is_within});
  }
  const Fn comparison = kind == Kind::Additive && !as_real ? Fn::LessEqual : Fn::Equal;
  return call(comparison, {element, literal(tensor.dtype, as_real ? real : masked)});
}

std::vector<RowAxes> possible_row_axes(const Function& function) {
  const Block& body = *function.body;
  const auto leads_an_input = [&](const Dim& size) {
    return std::ranges::any_of(body.params, [&](const Var& input) {
      return input.is_tensor() && input.tensor().rank() > 0 && input.tensor().shape[0] == size;
    });
  };
  std::vector<RowAxes> found;
  const auto add = [&](const RowAxes& axes) {
    if (std::ranges::count(found, axes) == 0) found.push_back(axes);
  };
  for (const Var& tensor : tensors_that_could_mask(body)) {
    const Shape sizes = without_ones(tensor.tensor().shape);
    const auto is_input_symbol = [&](const Dim& size) {
      return size.is_symbol() && are_input_symbols(function, size.symbols());
    };
    if (!std::ranges::all_of(sizes, is_input_symbol)) continue;
    if (sizes.size() == 1 && !leads_an_input(sizes[0])) add({std::nullopt, sizes[0]});
    if (sizes.size() != 2 || sizes[0] == sizes[1]) continue;
    add({sizes[0], sizes[1]});
    add({sizes[1], sizes[0]});
  }
  std::ranges::stable_partition(found,
                                [&](const RowAxes& axes) { return !leads_an_input(axes.length); });
  return found;
}

std::vector<Mask> possible_masks(const Function& function, const RowAxes& axes) {
  const Shape per_row = without_ones({axes.rows()});
  const Shape per_position = without_ones({axes.rows(), axes.length});
  std::vector<Mask> masks;
  for (const Var& tensor : tensors_that_could_mask(*function.body)) {
    const DType dtype = tensor.tensor().dtype;
    const Shape sizes = without_ones(tensor.tensor().shape);
    if (sizes == per_row && is_integer(dtype)) masks.push_back({tensor, Mask::Kind::Lengths});
    if (!std::ranges::is_permutation(sizes, per_position)) continue;
    masks.push_back({tensor, Mask::Kind::Flags, 1, 0});
    masks.push_back({tensor, Mask::Kind::Flags, 0, 1});
    if (!is_float(dtype)) continue;
    for (const double limit : additive_limits)
      masks.push_back({tensor, Mask::Kind::Additive, 0, literal(dtype, limit).float_value()});
  }
  return masks;
}

}  // namespace supple
