// Runs a bucket's variant on smaller inputs: it pads them up to the bucket, and trims the results.
//
//   y = MODEL(x)     =>     p = pad(x, fill, after=[32 - n, 0])       // x is f32[n, 4], n <= 32
//                           q = MODEL(p)
//                           y = slice(q, axis=0, start=0, count=n)
//
// It applies where padding_proof.cc shows that the padding can't change the results, or where the
// user trusts it. If the proof holds, lookups in the padding read position 0, so that no fill value
// is out of range. It costs the work on the padding and up to a copy of each padded input and
// result, which a call at exactly the bucket's size skips.

#include "transforms/buckets/padding.h"

#include <algorithm>
#include <cmath>

#include "ir/ops.h"
#include "ir/rewriter.h"
#include "transforms/analysis/access.h"
#include "transforms/analysis/input_symbols.h"

namespace supple {
namespace {

/// Throws Error unless `dtype` can hold `value`. A float may round, but not to infinity.
Tensor fill_value(DType dtype, double value) {
  Tensor fill = Tensor::zeros(dtype, {});
  const bool is_signed = is_signed_integer(dtype);
  const int64_t bits = dtype == DType::Bool ? 1 : 8 * size_of(dtype) - (is_signed ? 1 : 0);
  const double end = std::ldexp(1, static_cast<int>(bits));
  if (is_float(dtype) ||
      (value == std::trunc(value) && value >= (is_signed ? -end : 0) && value < end)) {
    fill.set_float(0, value);
    if (std::isinf(fill.float_at(0)) == std::isinf(value)) return fill;
  }
  fail("{} can't hold {}", dtype, value);
}

std::vector<Tensor> fill_values(const Vars& inputs, std::map<std::string, double> values) {
  std::vector<Tensor> fills;
  for (const Var& input : inputs) {
    const auto given = values.extract(input.name());
    with_context(fmt::format("the pad value of input \"{}\"", input.name()), [&] {
      if (given && !input.is_tensor()) fail("only tensors are padded");
      const DType dtype = input.is_tensor() ? input.tensor().dtype : DType::F32;
      fills.push_back(fill_value(dtype, given ? given.mapped() : 0));
    });
  }
  if (!values.empty())
    fail("there is a pad value for \"{}\", but no such input", values.begin()->first);
  return fills;
}

/// What each symbol of the inputs is known to equal, in terms of the others.
Substitution find_ties(const Function& function, const Analyzer& facts) {
  Substitution ties;
  for (const Dim& size : function.body->binds) {
    const Dim value = facts.simplify(size);
    if (!is_reserved_name(size.name()) && std::ranges::none_of(value.symbols(), is_reserved_name)) {
      ties[size.name()] = value;
    }
  }
  return ties;
}

/// Makes the lookups of the elements that are not `kept` read position 0. The true size is loaded
/// from the source `size_source`, so that the kernel stays static.
Expr mask_lookups(const Expr& value, const Cond& kept, int64_t size_source, const Dim& size) {
  if (kept == Cond(true)) return value;
  int64_t masks = 0;
  return transform({value}, [&](const Expr& node) {
    if (node.kind() != Expr::Kind::Lookup) return node;
    const Dim loaded = symbol(fmt::format("_true{}", masks++));
    const Expr position = guard(kept.substitute({{true_size().name(), loaded}}), node.operands()[0],
                                integer_literal(DType::I64, 0));
    return lookup(node.bound()[0],
                  lookup(loaded, load(DType::I64, size_source, {}), size + 1, position),
                  node.extents()[0], node.operands()[1]);
  })[0];
}

/// Adds a parameter for the size before padding, and masks with it the lookups in the padding.
Function with_masked_lookups(const Function& function, const Dim& size,
                             const std::unordered_map<const Binding*, PaddedLookups>& lookups) {
  BlockBuilder builder(function.name);
  const Vars params = copy_parameters(builder, function);
  const Var unpadded = builder.parameter(size.name() + " before padding", i64({}));
  Rewriter rewriter(builder, [&](Rewriter& self, const Call& call) -> Replacement {
    const auto found = lookups.find(&call.original);
    if (found == lookups.end()) return unchanged;
    const auto& [definition, kept] = found->second;
    const DimMap renamed = [&](const Dim& dim) { return self.map(dim); };
    Vars sources = call.args;
    for (size_t i = 0; i < kept.size(); ++i) {
      const auto& [shape, value] = definition.stages()[i];
      const Expr masked = mask_lookups(value, kept[i], std::ssize(sources), size);
      sources.push_back(unpadded);
      sources.back() =
          emit_compute(builder, map_dims(shape, renamed), map_dims({masked}, renamed), sources)[0];
    }
    Vars results;
    for (const int64_t source : definition.result_sources()) results.push_back(sources[source]);
    return results;
  });
  return builder.finish(rewriter.inline_block(*function.body, params), function.result_names);
}

/// Keeps the first `kept` elements of each of the `parts` of an axis, which have `padded` elements.
Var trim_axis(BlockBuilder& b, const Var& value, int64_t axis, const Dim& parts, const Dim& padded,
              const Dim& kept) {
  if (parts == 1) return b.emit(ops::Slice{axis, 0, kept}, value);
  Shape merged = b.shape_of(value);
  Shape split = merged;
  split[axis] = padded;
  split.insert(split.begin() + axis, parts);
  merged[axis] = parts * kept;
  const Var trimmed = b.emit(ops::Slice{axis + 1, 0, kept}, b.emit(ops::Reshape{split}, value));
  return b.emit(ops::Reshape{merged}, trimmed);
}

Var unless(BlockBuilder& b, const Cond& needless, const Var& value,
           const std::function<Var()>& changed) {
  return b.if_else(needless, [&] { return Vars{value}; }, [&] { return Vars{changed()}; })[0];
}

}  // namespace

Var map_tensors(BlockBuilder& builder, const Var& value,
                const std::function<Var(const Var&)>& change) {
  if (value.is_tensor()) return change(value);
  const auto& type = std::get<ArrayType>(value.type());
  if (!type.element || type.any_rank || builder.facts().proves(eq(type.length, 0))) return value;
  const Var empty = builder.emit(ops::EmptyArray{type.form});
  return builder.loop(type.length, {empty}, [&](const Dim& index, const Vars& done) {
    const Var next = map_tensors(builder, builder.emit(ops::ReadArray{index}, value), change);
    return Vars{builder.emit(ops::Append{}, done[0], next)};
  })[0];
}

Padding::Padding(const Function& function, const Buckets& buckets, const Analyzer& facts)
    : fills_(fill_values(function.body->params, buckets.pad_values)) {
  const Substitution ties = find_ties(function, facts);
  function_ = replace_input_symbols(function, ties);
  for (const auto& [name, sizes] : buckets.sizes) {
    const Dim size = symbol(name).substitute(ties);
    if (size.constant() || std::ranges::count(steps_, size, &Step::size) > 0) continue;
    with_context("cannot pad " + name, [&] {
      if (!size.is_symbol()) fail("the model ties it to {}, so pad that instead", size);
      add_step(name, size, buckets.trust_padding);
    });
  }
}

void Padding::add_step(const std::string& name, const Dim& size, bool trusted) {
  PaddingProof proof = prove_padding(function_, size);
  if (!proof.objection.empty() && !trusted) {
    fail(
        "{}\nnote: if that is harmless, as in a model that masks the padding, compile with "
        "--trust-padding",
        proof.objection);
  }
  // A model that failed the proof may rely on what the pad value looks up, so nothing is masked.
  if (!proof.objection.empty()) proof.lookups.clear();
  function_ = with_masked_lookups(function_, size, proof.lookups);
  steps_.push_back({name, size, proof.needs, std::move(proof.padded_axes)});
}

Substitution Padding::sizes_after(size_t count, const SymbolValues& bucket) const {
  Substitution sizes;
  for (size_t i = 0; i < count; ++i) sizes[steps_[i].size.name()] = bucket.at(steps_[i].name);
  return sizes;
}

Cond Padding::allows(const SymbolValues& bucket) const {
  Cond allowed;
  for (size_t i = 0; i < steps_.size(); ++i) {
    allowed = allowed && steps_[i].needs.substitute(sizes_after(i, bucket)) &&
              steps_[i].needs.substitute(sizes_after(i + 1, bucket));
  }
  return allowed;
}

Vars Padding::emit_true_sizes(BlockBuilder& builder) const {
  Vars sizes;
  for (const Step& step : steps_) sizes.push_back(builder.integer(step.size));
  return sizes;
}

Vars Padding::emit_variant(BlockBuilder& builder, const Vars& inputs, const Vars& true_sizes,
                           const SymbolValues& bucket) const {
  Vars args;
  builder.set_origin("padding");
  for (size_t i = 0; i < inputs.size(); ++i) args.push_back(pad(builder, inputs[i], i, bucket));
  args.insert(args.end(), true_sizes.begin(), true_sizes.end());
  Vars results = Rewriter(builder).inline_block(*function_.body, args);
  builder.set_origin("trimming");
  for (size_t i = 0; i < results.size(); ++i) results[i] = trim(builder, results[i], i, bucket);
  return results;
}

Var Padding::pad(BlockBuilder& builder, const Var& value, size_t input,
                 const SymbolValues& bucket) const {
  if (!value.is_tensor()) return value;
  const Substitution sizes = sizes_after(steps_.size(), bucket);
  Shape added;
  Cond exact;
  for (const Dim& size : function_.body->params[input].tensor().shape) {
    added.push_back(size.substitute(sizes) - size);
    exact = exact && eq(added.back(), 0);
  }
  return unless(builder, exact, value, [&] {
    return builder.emit(ops::Pad{Shape(added.size()), added}, value,
                        builder.constant(fills_[input]));
  });
}

Var Padding::trim(BlockBuilder& builder, const Var& value, size_t result,
                  const SymbolValues& bucket) const {
  Cond exact;
  for (const Step& step : steps_) {
    if (!step.padded_axes[result].empty()) exact = exact && eq(step.size, bucket.at(step.name));
  }
  const auto trim_tensor = [&](Var tensor) {
    for (size_t i = steps_.size(); i-- > 0;) {
      const Substitution before = sizes_after(i, bucket);
      const Substitution after = sizes_after(i + 1, bucket);
      for (const auto& [axis, parts, size, fill] : steps_[i].padded_axes[result]) {
        tensor = trim_axis(builder, tensor, axis, parts.substitute(before), size.substitute(after),
                           size.substitute(before));
      }
    }
    return tensor;
  };
  return unless(builder, exact, value, [&] { return map_tensors(builder, value, trim_tensor); });
}

}  // namespace supple
