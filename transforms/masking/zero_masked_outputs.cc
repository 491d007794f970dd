// Sets a model's results to zero where its mask hides a position. skip-padding can then prove that
// they don't depend on the padding.
//
//   return h          =>     return where(mask == 0, 0, h)        // h is f32[batch, seq, n]
//
// The mask is the first tensor that the padding proof needs. It applies to each axis of a result
// that has the mask's length, and on any target.

#include <algorithm>

#include "ir/precision.h"
#include "ir/rewriter.h"
#include "transforms/outputs.h"
#include "transforms/padding/padding_proof.h"
#include "transforms/passes.h"

namespace supple {
namespace {

Var zeroed(BlockBuilder& b, const Var& result, const Var& mask_tensor, const Mask& mask,
           const RowAxes& axes) {
  if (!result.is_tensor()) return result;
  const Shape& shape = result.tensor().shape;
  const auto batch_axis = std::ranges::find(shape, axes.rows());
  if (std::ranges::count(shape, axes.length) == 0 || (axes.batch && batch_axis == shape.end()))
    return result;
  return b.compute({result, mask_tensor}, [&](Definition& d, const std::vector<Operand>& in) {
    return d.tabulate(shape, [&](const Index& at) {
      const Dim row = axes.batch ? at[batch_axis - shape.begin()] : 0;
      Expr value = in[0](at);
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        if (shape[axis] != axes.length) continue;
        value =
            where(mask.marks(false, in[1], axes, row, at[axis]), literal(value.dtype(), 0), value);
      }
      return value;
    });
  });
}

}  // namespace

Function zero_masked_outputs(const Function& original,
                             const std::function<void(const std::string&)>& warn) {
  const Function function = eliminate_dead_code(
      eliminate_common_subexpressions(stack_arrays(simplify_graph(widen_floats(original)))));
  for (const RowAxes& axes : possible_row_axes(function)) {
    const std::vector<Mask> masks = find_masks(function, axes);
    if (masks.empty()) continue;
    BlockBuilder b(function.name);
    Rewriter rewriter(b);
    Vars results = rewriter.inline_block(*function.body, copy_parameters(b, function));
    b.set_origin("zeroing the masked positions");
    for (Var& result : results)
      result = zeroed(b, result, rewriter.map(masks[0].value), masks[0], axes);
    return b.finish(results, function.result_names);
  }
  if (warn) warn("no mask was found that hides positions of a dynamic axis, so none are zeroed");
  return original;
}

}  // namespace supple
