// Computes on 16-bit floats in f32, so that intermediates neither overflow nor lose digits.
//
//   fn (x: f16[n]) {             fn (x: f16[n]) {
//     a = multiply(x, x)           wide = cast(x, to=f32)
//     y = sqrt(a)          =>      a = multiply(wide, wide)
//     return y }                   b = sqrt(a)
//                                  y = cast(b, to=f16)  return y }
//
// Inputs, constants and the results of casts stay in 16 bits, also while operators only move their
// elements, as a lookup in a table does. All that passes through a branch, a loop, a function or an
// array is f32. Kernels, views, and the arrays that a caller sees keep the types that they declare,
// and so does a state that grows, so what goes into them is rounded. A widened tensor takes twice
// the memory.

#include "ir/precision.h"

#include <algorithm>
#include <unordered_set>

#include "ir/expr_rewrite.h"
#include "ir/ops/memory.h"
#include "ir/ops/narrow.h"
#include "ir/ops/ordered.h"
#include "ir/ops/pointwise.h"
#include "ir/rewriter.h"

namespace supple {
namespace {

DType widened(DType dtype) { return is_half(dtype) ? DType::F32 : dtype; }

/// `keeps_arrays` leaves the elements of arrays as they are.
Type widened(Type type, bool keeps_arrays) {
  if (auto* tensor = std::get_if<TensorType>(&type)) {
    tensor->dtype = widened(tensor->dtype);
  } else if (auto* array = std::get_if<ArrayType>(&type)) {
    if (array->element && !keeps_arrays) array->element->dtype = widened(array->element->dtype);
  } else {
    Signature signature = *std::get<FunctionType>(type).signature;
    for (Type& each : signature.params) each = widened(each, keeps_arrays);
    for (Type& each : signature.results) each = widened(each, keeps_arrays);
    return FunctionType{std::make_shared<const Signature>(std::move(signature))};
  }
  return type;
}

/// The same expression in f32, for sources that have been widened too. A cast still rounds.
Expr widened(const Expr& value) {
  return transform({value}, [](const Expr& node) {
    if (node.is(Fn::Cast))
      return cast(widened(node.dtype()), cast(node.dtype(), node.operands()[0]));
    if (!is_half(node.dtype())) return node;
    Expr::Node wide = node.node();
    wide.dtype = DType::F32;
    return Expr(std::move(wide));
  })[0];
}

bool has_halves(const Var& value) { return widened(value.type(), false) != value.type(); }

bool has_halves(const Binding& binding) {
  const auto has = [](const Var& value) { return has_halves(value); };
  return std::ranges::any_of(binding.args, has) || std::ranges::any_of(binding.results, has);
}

/// The 16-bit arrays that are inputs or outputs and, transitively, the arrays and functions that
/// share a binding with one. These must agree on their element type, so all stay in 16 bits.
std::unordered_set<Var> find_stored_arrays(const Block& body) {
  std::unordered_set<Var> stored;
  for (const Vars* ports : {&body.params, &body.results}) {
    for (const Var& port : *ports) {
      if (!port.is_tensor() && has_halves(port)) stored.insert(port);
    }
  }
  for (size_t known = 0; known != stored.size();) {
    known = stored.size();
    for_each_binding(body, [&](const Binding& binding) {
      Vars met;
      const auto add = [&](const Vars& values) {
        std::ranges::copy_if(values, std::back_inserter(met), std::not_fn(&Var::is_tensor));
      };
      add(binding.args);
      add(binding.results);
      for (const auto& block : binding.blocks) {
        add(block->params);
        add(block->results);
      }
      if (std::ranges::any_of(met, [&](const Var& value) { return stored.contains(value); }))
        stored.insert(met.begin(), met.end());
    });
  }
  return stored;
}

/// The 16-bit results of updates in place, and of the branches that may give one.
void find_grown(const Block& block, std::unordered_set<Var>& grown) {
  for (const Binding& binding : block.bindings) {
    if (ops::updates_in_place(binding.op) && has_halves(binding)) grown.insert(binding.results[0]);
    if (!binding.op.is<ops::If>()) continue;
    for (const auto& arm : binding.blocks) {
      find_grown(*arm, grown);
      for (size_t i = 0; i < binding.results.size(); ++i) {
        if (grown.contains(arm->results[i])) grown.insert(binding.results[i]);
      }
    }
  }
}

/// Replaces each 16-bit tensor by an f32 one, or keeps it in 16 bits where that is exact.
class Widening {
 public:
  Widening(BlockBuilder& builder, const Block& body)
      : b_(builder), stored_arrays_(find_stored_arrays(body)) {
    find_grown(body, grown_);
    for_each_binding(body, [&](const Binding& binding) {
      for (const auto& block : binding.blocks) {
        for (size_t i = 0; i < block->results.size(); ++i) {
          if (!binding.op.is<ops::If>() || !grown_.contains(binding.results[i]))
            yielded_.insert(block->results[i]);
        }
      }
    });
  }

  bool found_arithmetic() const { return found_arithmetic_; }

  Replacement operator()(Rewriter& rewriter, const Call& call) {
    if (!has_halves(call.original)) return unchanged;
    return settled(call.original.results, emit(rewriter, call));
  }

  /// Widens those that a block yields, since two branches or iterations must agree on a type.
  Vars settled(const Vars& old, Vars values) {
    for (size_t i = 0; i < old.size(); ++i) {
      if (yielded_.contains(old[i])) values[i] = wide(values[i]);
    }
    return values;
  }

  Vars as_declared(const Vars& old, Vars values) {
    for (size_t i = 0; i < old.size(); ++i) {
      if (old[i].is_tensor()) values[i] = with_dtype(old[i].tensor().dtype, values[i]);
    }
    return values;
  }

 private:
  Var with_dtype(DType dtype, const Var& value) {
    return value.tensor().dtype == dtype ? value : b_.emit(ops::Cast{dtype}, value);
  }

  Var wide(const Var& value) {
    return value.is_tensor() ? with_dtype(widened(value.tensor().dtype), value) : value;
  }

  Vars wide(Vars values) {
    for (Var& value : values) value = wide(value);
    return values;
  }

  Vars emit(Rewriter& rewriter, const Call& call) {
    const Binding& old = call.original;
    const bool is_stored = !old.results.empty() && stored_arrays_.contains(old.results[0]);
    if (call.op.is<ops::Lambda>()) return {emit_lambda(rewriter, old, is_stored)};
    if (const auto* branch = call.op.as<ops::If>();
        branch != nullptr &&
        std::ranges::any_of(old.results, [&](const Var& v) { return grown_.contains(v); })) {
      return b_.if_else(
          branch->condition, [&] { return emit_arm(rewriter, old, 0); },
          [&] { return emit_arm(rewriter, old, 1); });
    }
    if (!old.blocks.empty() || call.op.is<ops::Invoke>() ||
        (call.op.is<ops::Append>() && !is_stored)) {
      return rewriter.copy({old, call.op, wide(call.args)});
    }
    if (const auto* empty = call.op.as<ops::EmptyArray>(); empty != nullptr && !is_stored)
      return {b_.emit(ops::EmptyArray{empty->form, empty->rank, widened(empty->dtype)})};
    if (!std::ranges::all_of(old.args, &Var::is_tensor))
      return rewriter.copy({old, call.op, as_declared(old.args, call.args)});
    return emit_on_tensors(rewriter, call);
  }

  Vars emit_arm(Rewriter& rewriter, const Binding& branch, size_t arm) {
    Vars results = rewriter.inline_block(*branch.blocks[arm]);
    for (size_t i = 0; i < results.size(); ++i) {
      const Var& old = branch.results[i];
      if (grown_.contains(old)) results[i] = with_dtype(old.tensor().dtype, results[i]);
    }
    return results;
  }

  Var emit_lambda(Rewriter& rewriter, const Binding& old, bool keeps_arrays) {
    const Type type = map_dims(widened(old.results[0].type(), keeps_arrays),
                               [&](const Dim& size) { return rewriter.map(size); });
    const Signature& signature = *std::get<FunctionType>(type).signature;
    return b_.lambda(signature.params, signature.results, [&](const Var& self, Vars params) {
      params.push_back(self);
      return rewriter.inline_block(*old.blocks[0], params);
    });
  }

  Vars emit_on_tensors(Rewriter& rewriter, const Call& call) {
    const Op& op = call.op;
    std::vector<Type> declared;
    bool is_exact = true;
    for (size_t i = 0; i < call.args.size(); ++i) {
      const DType dtype = call.original.args[i].tensor().dtype;
      declared.emplace_back(TensorType{dtype, b_.shape_of(call.args[i])});
      is_exact = is_exact && call.args[i].tensor().dtype == dtype;
    }
    const std::optional<Definition> definition = try_to_define(op, declared);
    if (!definition) return rewriter.copy({call.original, op, wide(call.args)});  // which fails
    const bool computes = needs_widening(op, *definition);
    found_arithmetic_ = found_arithmetic_ || computes;
    if (is_exact && !computes) return rewriter.copy(call);
    if (op.is<ops::Narrow>() || op == ops::Cast{DType::F32}) return call.args;

    const bool has_stages = !definition->result_sources().empty();
    // A tensor that grows in 16 bits, such as a state, would have to be copied to be widened.
    const bool extends_wide = ops::updates_in_place(op) && !is_half(call.args[0].tensor().dtype);
    if (!has_stages && !op.is<ops::Scan>() && !op.is<ops::Scatter>() && !op.is<ops::SortRows>() &&
        !extends_wide) {
      return rewriter.copy({call.original, op, as_declared(call.original.args, call.args)});
    }
    for (Type& type : declared) type = widened(type, false);
    const std::optional<Definition> in_f32 = try_to_define(op, declared);
    if (in_f32 && !needs_widening(op, *in_f32))
      return rewriter.copy({call.original, op, wide(call.args)});
    return emit_stages(*definition, wide(call.args));
  }

  std::optional<Definition> try_to_define(const Op& op, const std::vector<Type>& types) const {
    try {
      Definition definition(types, b_.facts());
      op.define(definition);
      return definition;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  /// For an operator that names a 16-bit type itself, as a Compute does.
  Vars emit_stages(const Definition& definition, Vars sources) {
    for (const Requirement& needed : definition.requirements())
      b_.check(needed.condition, needed.message, needed.values);
    for (const Definition::Stage& stage : definition.stages())
      sources.push_back(b_.emit(ops::Compute{stage.shape, {widened(stage.value)}}, sources));
    Vars results;
    for (const int64_t source : definition.result_sources()) results.push_back(sources[source]);
    return results;
  }

  BlockBuilder& b_;
  std::unordered_set<Var> stored_arrays_;
  std::unordered_set<Var> grown_;
  std::unordered_set<Var> yielded_;
  bool found_arithmetic_ = false;
};

}  // namespace

bool needs_widening(const Op& op, const Definition& definition) {
  if (op.is<ops::Narrow>()) return true;
  const auto* scatter = op.as<ops::Scatter>();
  if (op.is<ops::Scan>() || (scatter != nullptr && !scatter->combiner.empty()))
    return is_half(definition.operands()[0].dtype);
  Exprs values;
  for (const Definition::Stage& stage : definition.stages()) values.push_back(stage.value);
  return std::ranges::any_of(post_order(values), [](const Expr& node) {
    const bool computes = node.kind() == Expr::Kind::Apply || node.kind() == Expr::Kind::Reduce;
    return is_half(node.dtype()) && computes && !node.is(Fn::Cast) && !node.is(Fn::Select);
  });
}

Function widen_floats(const Function& function) {
  const Block& body = *function.body;
  bool applies = false;
  for_each_binding(body, [&](const Binding& binding) { applies = applies || has_halves(binding); });
  if (!applies) return function;

  BlockBuilder builder(function.name);
  Widening widening(builder, body);
  Rewriter rewriter(builder, std::ref(widening));
  const Vars params = widening.settled(body.params, copy_parameters(builder, function));
  const Vars results = widening.as_declared(body.results, rewriter.inline_block(body, params));
  return widening.found_arithmetic() ? builder.finish(results, function.result_names) : function;
}

}  // namespace supple
