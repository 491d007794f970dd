// Makes a GEMM or convolution of dequantized tensors read their codes, so that weights stay narrow.
//
//   w = (f32(codes) - zero) * scale          s = sum(k, x[i, k] * (f32(codes[k, j]) - zero[j]))
//   y = sum(k, x[i, k] * w[k, j])      =>    y = s * scale[j]
//
// If both factors are codes and the target multiplies those faster than floats, or if the sum is of
// integers, the products are summed in i32: see integer_sums.cc. Otherwise constant codes are
// decoded within the sum, as above. Two factors of 16-bit floats stay so where the target has an
// instruction for them. Other readers of a dequantized table decode just what they read. A
// depthwise convolution has no neighbours along K to form words of, so it decodes its weights too.

#include <algorithm>

#include "ir/precision.h"
#include "ir/rewriter.h"
#include "lowering/kernels/instructions.h"
#include "lowering/narrow/coded_sum.h"
#include "lowering/passes.h"
#include "transforms/analysis/contractions.h"
#include "transforms/passes.h"

namespace supple {
namespace {

bool has_integer_codes(const std::optional<Coded>& coded) {
  return coded && is_integer(coded->codes.dtype());
}

/// Whether the codes are a large constant, with a constant scale and zero point.
bool are_weights(const std::optional<Coded>& coded, const CodeTracer& tracer, const BlockBuilder& b,
                 const Vars& args) {
  if (!has_integer_codes(coded) || coded->inside != Cond(true)) return false;
  const auto codes = b.constant_value(args[coded->codes.source()]);
  return codes && codes->size() >= least_narrowed_elements && tracer.is_constant(coded->zero) &&
         tracer.is_constant(coded->scale) && tracer.is_constant(coded->offset);
}

/// The sum of `rows` times the decoded weights, in the sum's own type.
Var sum_decoded(CodedSum sum, Expr rows, Coded weights) {
  const Dim k = sum.depth.back();
  const Dim length = sum.depth_extents.back();
  const bool scales_terms = weights.offset || sum.varies_with_depth(weights.scale);
  // With an index for the block, its scale is loaded once and stored once.
  const int64_t block = sum.block_size({weights.zero, weights.scale, weights.offset});
  if (block > 1 && length.constant()) {
    if (length % block != 0) {
      const bool is_padded = rows.kind() == Expr::Kind::Guard;
      rows = guard(lt(k, length) && (is_padded ? rows.condition() : Cond()), load_in(rows),
                   literal(sum.dtype, 0));
      weights.codes = substitute(weights.codes, {{k.name(), min(k, length - 1)}});
    }
    const Dim start = block_symbol() * block;
    for (Expr* whole : {&rows, &weights.codes})
      *whole = substitute(*whole, {{k.name(), start + k}});
    for (Expr* shared : {&weights.zero, &weights.scale, &weights.offset}) {
      if (*shared) *shared = substitute(*shared, {{k.name(), start}});
    }
    sum.depth.insert(sum.depth.end() - 1, block_symbol());
    sum.depth_extents.back() = ceil_div(length, block);
    sum.depth_extents.emplace_back(block);
  }
  const Expr term = rows * (scales_terms ? weights.decoded(sum.dtype) : weights.centred(sum.dtype));
  return sum.finish(
      reduce(simple_reducer(Fn::Add, sum.dtype), sum.depth, sum.depth_extents, {term}),
      std::identity(), scales_terms ? Expr() : weights.scale);
}

/// The sum for rows of 16-bit floats, if the columns are exact in that type too.
Var sum_halves(const CodedSum& sum, const Coded& rows, const Expr& columns,
               const std::optional<Coded>& coded_columns, const Target& target) {
  const DType half = rows.codes.dtype();
  if (rows.scale || rows.offset ||
      std::ranges::count(instructions_of(target), half, &Instruction::first) == 0)
    return {};
  Expr narrow;
  if (coded_columns && coded_columns->codes.dtype() == half && !coded_columns->scale &&
      !coded_columns->offset && coded_columns->inside == Cond(true)) {
    narrow = coded_columns->codes;
  } else if (const auto weights = sum.builder.constant_value(sum.args[columns.source()]);
             weights && is_exact_in(half, *weights)) {
    sum.args.push_back(sum.builder.constant(halved(half, *weights)));
    narrow = load(half, std::ssize(sum.args) - 1, columns.index());
  } else {
    return {};
  }
  const Expr term =
      cast(sum.dtype, guard(rows.inside, rows.codes, literal(half, 0))) * cast(sum.dtype, narrow);
  return sum.finish(
      reduce(simple_reducer(Fn::Add, sum.dtype), sum.depth, sum.depth_extents, {term}),
      std::identity(), {});
}

/// Whether the columns change along an axis for which the rows are reused.
bool reuses_rows(const Shape& shape, const Expr& rows, const Expr& columns) {
  return std::ranges::any_of(axis_symbols(shape.size()), [&](const Dim& axis) {
    return columns.uses(axis) && !rows.uses(axis);
  });
}

/// Null if the product stays as it is. If it has codes but multiplies floats, `why_not` says why.
Var narrow_product(BlockBuilder& b, const ops::Compute& compute, Vars args, const Target& target,
                   std::string_view& why_not) {
  const Expr& total = compute.values[0];
  std::optional<Product> product = match_product(total, sources_of(b, args));
  if (!product || total.values()[0].operands()[0].dtype() != product->rows.dtype() ||
      !total.values()[0].is(Fn::Multiply) || product->inner != total ||
      product->columns.kind() != Expr::Kind::Load) {
    return {};
  }
  Analyzer facts = within(compute.shape, {});
  for (size_t i = 0; i < total.bound().size(); ++i)
    facts.declare_index(total.bound()[i], total.extents()[i]);
  CodeTracer tracer(b, args, facts);
  std::optional<Coded> rows = tracer.trace(product->rows);
  std::optional<Coded> columns = tracer.trace(product->columns);
  const auto has_constant_codes = [&](const std::optional<Coded>& coded) {
    return has_integer_codes(coded) && tracer.is_constant(coded->codes);
  };
  if (has_constant_codes(rows) && !has_constant_codes(columns) &&
      product->rows.kind() == Expr::Kind::Load) {
    std::swap(rows, columns);
    std::swap(product->rows, product->columns);
  }
  const CodedSum sum{b, args, tracer, compute.shape, total.dtype(), total.bound(), total.extents()};
  if (!reuses_rows(compute.shape, product->rows, product->columns)) {
    if (has_constant_codes(columns)) why_not = "it is depthwise";
    return are_weights(columns, tracer, b, args) ? sum_decoded(sum, product->rows, *columns)
                                                 : Var();
  }
  // Between two activations, floats need no packing into words, and attention stays one kernel.
  if (has_integer_codes(rows) && has_integer_codes(columns) &&
      (has_constant_codes(columns) || !is_float(total.dtype()))) {
    if (Var result = sum_integers(sum, *rows, *columns, target, why_not)) return result;
  } else if (has_integer_codes(columns)) {
    why_not = has_integer_codes(rows) ? "neither operand is a constant"
                                      : "only one operand is made of 8-bit codes";
  }
  if (are_weights(columns, tracer, b, args)) return sum_decoded(sum, product->rows, *columns);
  if (!rows || !is_half(rows->codes.dtype())) return {};
  return sum_halves(sum, *rows, product->columns, columns, target);
}

/// For a compute that reads each element about once, as a lookup, a slice or an addition does.
Var narrow_tables(BlockBuilder& b, const ops::Compute& compute, Vars args) {
  CodeTracer tracer(b, args, within(compute.shape, {}));
  const Exprs values = replace(compute.values, [&](const Expr& node) {
    if (node.kind() == Expr::Kind::Reduce) return node;
    if (node.kind() != Expr::Kind::Load || size_of(node.dtype()) == 1) return Expr();
    const std::optional<Coded> table = tracer.trace(node);
    return are_weights(table, tracer, b, args) ? table->decoded(node.dtype()) : Expr();
  });
  return values == compute.values ? Var() : emit_compute(b, compute.shape, values, args)[0];
}

bool has_narrow_tensors(const Function& function) {
  bool found = false;
  for_each_binding(*function.body, [&](const Binding& binding) {
    found = found || std::ranges::any_of(binding.args, [](const Var& arg) {
              const DType dtype = arg.is_tensor() ? arg.tensor().dtype : DType::Bool;
              return dtype == DType::U8 || dtype == DType::I8 || is_half(dtype);
            });
  });
  return found;
}

}  // namespace

Function narrow_products(const Function& function, const Target& target, const Remarks& remarks) {
  if (!has_narrow_tensors(function)) return function;
  const Remarks in_floats = remarks.with_outcome("does not multiply codes");
  const Function narrowed = rewrite(function, [&](Rewriter& r, const Call& call) -> Replacement {
    const auto* compute = call.op.as<ops::Compute>();
    if (compute == nullptr || compute->values.size() != 1) return unchanged;
    std::string_view why_not;
    Var result = narrow_product(r.builder(), *compute, call.args, target, why_not);
    if (!why_not.empty()) in_floats.declined(call, why_not);
    if (!result) result = narrow_tables(r.builder(), *compute, call.args);
    return result ? Replacement(Vars{result}) : unchanged;
  });
  // Products that share their rows have each converted them, and fusion must see one conversion.
  return eliminate_common_subexpressions(eliminate_dead_code(narrowed));
}

}  // namespace supple
