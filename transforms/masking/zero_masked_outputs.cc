// Sets a model's results to zero where its mask hides a position. skip-padding can then prove that
// they don't depend on the padding.
//
//   return h          =>     return where(mask == 0, 0, h)        // h is f32[batch, seq, n]
//
// The masks are the tensors that the padding proof needs. One may select only some of the real
// positions, so all must hide a position. It applies to each axis of a result that has their
// length, and on any target.

#include <algorithm>

#include "ir/precision.h"
#include "ir/rewriter.h"
#include "transforms/masking/tied_sizes.h"
#include "transforms/outputs.h"
#include "transforms/padding/padding_proof.h"
#include "transforms/passes.h"

namespace supple {
namespace {

Var zeroed(BlockBuilder& b, const Var& result, const Vars& mask_tensors,
           const std::vector<Mask>& masks, const RowAxes& axes) {
  if (!result.is_tensor()) return result;
  const Shape& shape = result.tensor().shape;
  const auto batch_axis = std::ranges::find(shape, axes.rows());
  if (std::ranges::count(shape, axes.length) == 0 || (axes.batch && batch_axis == shape.end()))
    return result;
  Vars sources = mask_tensors;
  sources.push_back(result);
  return b.compute(sources, [&](Definition& d, const std::vector<Operand>& in) {
    return d.tabulate(shape, [&](const Index& at) {
      const Dim row = axes.batch ? at[batch_axis - shape.begin()] : 0;
      Expr value = in.back()(at);
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] != axes.length) continue;
        Expr is_hidden = literal(DType::Bool, 1);
        for (size_t i = 0; i < masks.size(); ++i)
          is_hidden = call(Fn::And, {is_hidden, masks[i].marks(false, in[i], axes, row, at[axis])});
        value = where(is_hidden, literal(value.dtype(), 0), value);
      }
      return value;
    });
  });
}

/// Nothing if no result has the positions of a mask along those axes.
std::optional<Function> with_zeros(const Function& function, const RowAxes& axes) {
  const std::vector<Mask> masks = find_masks(function, axes);
  if (masks.empty()) return std::nullopt;
  BlockBuilder b(function.name);
  Rewriter rewriter(b);
  const Vars results = rewriter.inline_block(*function.body, copy_parameters(b, function));
  b.set_origin("zeroing the masked positions");
  Vars mask_tensors;
  for (const Mask& mask : masks) mask_tensors.push_back(rewriter.map(mask.value));
  Vars changed;
  for (const Var& result : results) changed.push_back(zeroed(b, result, mask_tensors, masks, axes));
  if (changed == results) return std::nullopt;
  return b.finish(changed, function.result_names);
}

}  // namespace

Function zero_masked_outputs(const Function& original,
                             const std::function<void(const std::string&)>& warn) {
  const Function function = eliminate_dead_code(
      eliminate_common_subexpressions(stack_arrays(simplify_graph(widen_floats(original)))));
  for (const RowAxes& axes : possible_row_axes(function)) {
    if (std::optional<Function> result = with_zeros(function, axes)) {
      for (const RowAxes& other : possible_row_axes(function)) {
        if (other.batch == axes.batch && other.length != axes.length)
          result = with_zeros(*result, other).value_or(*result);
      }
      return *result;
    }
    const std::optional<TiedSizes> tied = tie_sizes(function, axes);
    if (const std::optional<Function> result =
            tied ? with_zeros(tied->function, axes) : std::nullopt)
      return where_sizes_are_tied(function, tied->condition, *result);
  }
  if (warn) warn("nothing is zeroed: no output has a dynamic axis whose positions a mask hides");
  return original;
}

}  // namespace supple
