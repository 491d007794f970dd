// Adds a variant of the model for each bucket, so that common sizes run code with static shapes.
//
//   fn (x: f32[n, 4]) {         fn (x: f32[n, 4]) {              // with buckets 8 and 32 for n
//     y = MODEL(x)        =>      y = if n == 8 { MODEL(x) }     // x is f32[8, 4] here
//     return y }                      else if n == 32 { MODEL(x) }
//                                     else { MODEL(x) }          // the symbolic code
//                                 return y }
//
// A branch's condition is a fact within it, so the builder replaces the symbols by constants. With
// padding the conditions are ranges, here 0 < n <= 8 and 8 < n <= 32; see padding.cc. Checks on the
// inputs' sizes move before the branches. Each combination of buckets, up to 64, costs one more
// copy of the code to compile and store. The variants share their constants.

#include "transforms/buckets.h"

#include <algorithm>
#include <set>
#include <span>

#include "ir/expr_rewrite.h"
#include "ir/rewriter.h"
#include "transforms/analysis/input_symbols.h"
#include "transforms/buckets/padding.h"
#include "transforms/padding/entry_checks.h"
#include "transforms/passes.h"

namespace supple {
namespace {

struct Variant {
  SymbolValues sizes;
  /// Holds if the symbols have exactly these sizes.
  Cond matches;
  /// Holds if rounding each symbol up to its next bucket gives these sizes.
  Cond covers;
};

void validate(const Function& function, const Buckets& buckets) {
  if (buckets.pad && buckets.sizes.empty()) fail("--pad needs buckets to round up to");
  if (!buckets.pad && (buckets.trust_padding || !buckets.pad_values.empty())) {
    fail("{} needs --pad", buckets.trust_padding ? "--trust-padding" : "--pad-value");
  }
  double variants = 1;
  for (const auto& [name, sizes] : buckets.sizes) {
    input_with_symbol(function, name);
    if (sizes.empty()) fail("the list of buckets for {} is empty", name);
    const int64_t least = std::ranges::min(sizes);
    if (least < 1) fail("a bucket must be at least 1, but {} has {}", name, least);
    variants *= static_cast<double>(std::set(sizes.begin(), sizes.end()).size());
  }
  if (variants > most_variants) {
    fail("the buckets make {} variants, but at most {} are allowed", variants, most_variants);
  }
}

/// Every combination of the buckets. Throws Error for a bucket that fails one of `checks`.
std::vector<Variant> list_variants(const Buckets& buckets, const Function& checks) {
  std::vector<Variant> variants(1);
  for (const auto& [name, sizes] : buckets.sizes) {
    const std::set<int64_t> ascending(sizes.begin(), sizes.end());
    for (const int64_t size : ascending) bind_symbols(checks, {{name, size}});
    const Dim actual = symbol(name);
    for (const Variant& partial : std::exchange(variants, {})) {
      int64_t below = 0;
      for (const int64_t size : ascending) {
        Variant& variant = variants.emplace_back(partial);
        variant.sizes[name] = size;
        variant.matches = variant.matches && eq(actual, size);
        variant.covers = variant.covers && gt(actual, below) && le(actual, size);
        below = size;
      }
    }
  }
  return variants;
}

/// Gives `value` back the sizes that `declared` has in terms of the inputs' symbols. Where joining
/// the variants' types has lost those, an identity Compute restores them.
Var restore_type(BlockBuilder& b, const Function& function, const Var& value,
                 const Type& declared) {
  const auto element_of = [](const Type& type) {
    const auto* array = std::get_if<ArrayType>(&type);
    return array != nullptr ? array->element.value_or(TensorType{}) : std::get<TensorType>(type);
  };
  const Shape wanted = element_of(declared).shape;
  const auto restored = [&](Shape shape) {
    for (size_t axis = 0; axis < std::min(shape.size(), wanted.size()); ++axis) {
      if (are_input_symbols(function, wanted[axis].symbols())) {
        shape[axis] = b.facts().simplify(wanted[axis]);
      }
    }
    return shape;
  };
  const Shape joined = element_of(value.type()).shape;
  if (restored(joined) == joined) return value;
  return map_tensors(b, value, [&](const Var& tensor) {
    const Shape shape = restored(b.shape_of(tensor));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      b.check(eq(b.shape_of(tensor)[axis], shape[axis]), "a variant's result has the wrong size");
    }
    return b.emit(ops::Compute{shape, {load(tensor.tensor().dtype, 0, axis_symbols(shape.size()))}},
                  tensor);
  });
}

/// Builds the nested branches that pick a variant. The symbolic code is the innermost `else`, so
/// that the results' types join to the symbolic ones.
class Dispatcher {
 public:
  Dispatcher(const EntryChecks& parts, const Buckets& buckets)
      : function_(parts.rest),
        builder_(function_.name),
        inputs_(copy_parameters(builder_, function_)),
        variants_(list_variants(buckets, parts.checks)) {
    Rewriter(builder_).inline_block(*parts.checks.body, inputs_);
    // The model may rule out some combinations, as where two of its symbols must be equal.
    const SymbolValues first = variants_.front().sizes;
    std::erase_if(variants_, [&](const Variant& v) { return builder_.facts().proves(!v.matches); });
    if (variants_.empty()) {
      const std::string complaint = "the model can't run at any combination of the buckets";
      with_context(complaint, [&] { return bind_symbols(parts.checks, first); });
      throw Error(complaint);
    }
    if (!buckets.pad) return;
    padding_.emplace(function_, buckets, builder_.facts());
    builder_.set_origin("padding");
    true_sizes_ = padding_->emit_true_sizes(builder_);
  }

  Function finish() {
    Vars results = emit_choice(variants_);
    for (size_t i = 0; i < results.size(); ++i) {
      results[i] = restore_type(builder_, function_, results[i], function_.body->results[i].type());
    }
    return builder_.finish(results, function_.result_names);
  }

 private:
  Vars emit_choice(std::span<const Variant> variants) {
    if (variants.empty()) return Rewriter(builder_).inline_block(*function_.body, inputs_);
    const Variant& first = variants.front();
    const Cond taken =
        padding_ ? first.covers && (first.matches || padding_->allows(first.sizes)) : first.matches;
    builder_.set_origin("buckets");
    bool is_in_fallback = false;
    try {
      return builder_.if_else(
          taken, [&] { return emit_variant(first); },
          [&] {
            is_in_fallback = variants.size() == 1;
            Vars results = emit_choice(variants.subspan(1));
            is_in_fallback = false;
            return results;
          });
    } catch (const Error& error) {
      // The buckets may be the only sizes at which the model runs.
      if (!is_in_fallback) throw;
      builder_.emit_all(ops::Check{taken, escape_braces(error.what())}, {});
      return emit_variant(first);
    }
  }

  Vars emit_variant(const Variant& variant) {
    return with_context(cannot_run_at(variant.sizes), [&] {
      if (padding_) return padding_->emit_variant(builder_, inputs_, true_sizes_, variant.sizes);
      // The branch's condition is a fact, by which the builder replaces the symbols.
      return Rewriter(builder_).inline_block(*function_.body, inputs_);
    });
  }

  const Function& function_;
  BlockBuilder builder_;
  Vars inputs_;
  std::vector<Variant> variants_;
  std::optional<Padding> padding_;
  Vars true_sizes_;
};

}  // namespace

Function add_buckets(const Function& function, const Buckets& buckets) {
  validate(function, buckets);
  if (buckets.sizes.empty()) return function;
  SymbolNames padded;
  for (const auto& [name, sizes] : buckets.sizes) {
    if (buckets.pad) padded.push_back(name);
  }
  // Weights are prepared once for all the variants. The copy names symbols as the dispatcher does.
  const Function prepared = replace_input_symbols(fold_constants(stack_arrays(function)), {});
  const EntryChecks parts = split_entry_checks(prepared, padded);
  return share_constants(eliminate_dead_code(Dispatcher(parts, buckets).finish()));
}

}  // namespace supple
