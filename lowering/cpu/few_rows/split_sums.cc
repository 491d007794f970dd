// Splits a few long weighted sums into chunks, so that threads can share the summed axis.
//
//   y[h, j] = sum(t < T, p[h, t] * v[t, h, j])
//
//     =>   part[c, h, j] = sum(k < min(128, T - 128 * c), p[h, 128 * c + k] * v[128 * c + k, h, j])
//          y[h, j] = sum(c, part[c, h, j])
//
// It applies where v is no constant and has short rows, and the rows of p are known to be few, as
// in a decoding step's attention. Threads that shared the heads instead would each read a part of
// every row of v, and a model may have fewer heads than threads. It costs a second, small kernel.

#include "ir/rewriter.h"
#include "lowering/cpu/few_rows/few_rows.h"
#include "lowering/passes.h"
#include "transforms/passes.h"

namespace supple {
namespace {

constexpr int64_t chunk_keys = 128;

Vars emit_in_chunks(BlockBuilder& b, const ops::Compute& compute, const Expr& sum, Vars args) {
  const Dim& keys = sum.extents()[0];
  const Dim& k = sum.bound()[0];
  const Dim chunks = ceil_div(keys, chunk_keys);
  const Index own = axis_symbols(compute.shape.size() + 1);
  const Dim first = own[0] * chunk_keys;
  Substitution shifted = at_index({own.begin() + 1, own.end()});
  shifted[k.name()] = first + k;
  const Reducer adding = simple_reducer(Fn::Add, sum.dtype());
  Shape shape = compute.shape;
  shape.insert(shape.begin(), chunks);
  const Expr part =
      reduce(adding, {k}, {min(keys - first, chunk_keys)}, {substitute(sum.values()[0], shifted)});
  args.push_back(emit_compute(b, shape, {part}, args)[0]);

  Index at = axis_symbols(compute.shape.size());
  at.insert(at.begin(), k);
  const Expr total = reduce(adding, {k}, {chunks}, {load(sum.dtype(), std::ssize(args) - 1, at)});
  const Exprs values =
      replace(compute.values, [&](const Expr& node) { return node == sum ? total : Expr(); });
  return emit_compute(b, compute.shape, values, args);
}

}  // namespace

Function split_sums(const Function& function) {
  bool has_split = false;
  const Function split = rewrite<ops::Compute>(
      function, [&](BlockBuilder& b, const ops::Compute& given, const Vars& args) -> Replacement {
        const std::optional<cpu::Forms> forms = cpu::split_forms(given);
        // The first of two forms that pack-weights made reads the stream where it lies.
        const bool reads_in_place = forms && b.facts().proves(forms->condition);
        const ops::Compute& compute = reads_in_place ? forms->if_true : given;
        const auto product = cpu::match_few_rows(compute, sources_of(b, args));
        if (!product || product->kind != cpu::FewRows::Kind::Sums || product->is_in_chunks() ||
            !b.facts().proves(product->are_few)) {
          return unchanged;
        }
        has_split = true;
        return emit_in_chunks(b, compute, product->sum, args);
      });
  return has_split ? eliminate_dead_code(split) : function;
}

}  // namespace supple
