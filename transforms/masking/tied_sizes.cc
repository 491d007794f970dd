// Some exporters give each input symbols of its own, which could differ and broadcast. In real
// calls they are equal, so those calls get a variant in which a mask has the tokens' sizes.
//
//   MODEL(ids: [a, b], mask: [c, d])   =>   if a == c && b == d: MODEL(ids: [c, d], mask: [c, d])
//                                           else:                MODEL(ids, mask)

#include "transforms/masking/tied_sizes.h"

#include <algorithm>

#include "ir/rewriter.h"
#include "transforms/analysis/input_symbols.h"
#include "transforms/padding/entry_checks.h"
#include "transforms/passes.h"

namespace supple {

std::optional<TiedSizes> tie_sizes(const Function& function, const RowAxes& axes) {
  const Shape own{axes.rows(), axes.length};
  Substitution ties;
  Cond condition;
  for (const Var& input : function.body->params) {
    const Shape shape = input.is_tensor() ? input.tensor().shape : Shape();
    for (size_t axis = 0; axis < std::min(shape.size(), own.size()); ++axis) {
      const Dim& size = shape[axis];
      if (!size.is_symbol() || std::ranges::count(own, size) > 0) continue;
      if (ties.emplace(size.name(), own[axis]).second) condition = condition && eq(size, own[axis]);
    }
  }
  if (ties.empty()) return std::nullopt;
  try {
    return TiedSizes{replace_input_symbols(function, ties), condition};
  } catch (const Error&) {
    return std::nullopt;
  }
}

Function where_sizes_are_tied(const Function& general, const Cond& condition,
                              const Function& tied) {
  BlockBuilder b(general.name);
  const Vars inputs = copy_parameters(b, general);
  // These may show that there are no other calls.
  Rewriter(b).inline_block(*split_entry_checks(general, {}).checks.body, inputs);
  const auto run = [&](const Function& function) {
    return Rewriter(b).inline_block(*function.body, inputs);
  };
  const Vars results =
      b.if_else(condition, [&] { return run(tied); }, [&] { return run(general); });
  return share_constants(fold_constants(b.finish(results, general.result_names)));
}

}  // namespace supple
