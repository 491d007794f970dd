#include "ir/block_builder.h"

#include <algorithm>
#include <cmath>

#include "ir/builder/shape_values.h"
#include "ir/expr_rewrite.h"
#include "ir/interpreter.h"
#include "ir/limits.h"
#include "ir/ops/core.h"
#include "ir/ops/fits.h"
#include "ir/ops/indexing.h"
#include "ir/precision.h"
#include "support/interrupt.h"

namespace supple {
namespace {

/// Tensors up to this size are folded as they are emitted, since importers need their values.
constexpr int64_t most_tracked_elements = 64;

/// Passes rely on a Compute not naming an axis of size 1, but a new fact may give an axis that
/// size.
Op without_unit_indices(const Op& op) {
  const auto* compute = op.as<ops::Compute>();
  if (compute == nullptr) return op;
  Substitution zeros;
  for (size_t axis = 0; axis < compute->shape.size(); ++axis) {
    const Dim index = axis_symbol(axis);
    const auto uses = [&](const Expr& value) { return value.uses(index); };
    if (compute->shape[axis] == 1 && std::ranges::any_of(compute->values, uses))
      zeros[index.name()] = 0;
  }
  if (zeros.empty()) return op;
  return ops::Compute{compute->shape, substitute(compute->values, zeros), compute->on_host};
}

bool is_small(const Shape& shape) {
  auto count = element_count(shape).constant();
  return static_shape(shape) && *count <= most_tracked_elements;
}

void check_rank(const Type& type) {
  const auto* array = std::get_if<ArrayType>(&type);
  const size_t rank =
      array != nullptr && array->element ? array->element->shape.size() : sizes_of(type).size();
  if (rank > limits::rank) fail("a tensor may have {} axes, but one has {}", limits::rank, rank);
}

/// Passes multiply the sizes out, and by then an overflow could not be blamed on a node.
void check_bytes(const Type& type) {
  const auto* tensor = std::get_if<TensorType>(&type);
  if (tensor == nullptr) return;
  const auto magnitude = [](int64_t number) { return std::abs(static_cast<double>(number)); };
  auto bytes = static_cast<double>(size_of(tensor->dtype));
  for (const Dim& size : tensor->shape) {
    double largest = magnitude(size.constant_term());
    for (const Term& term : size.terms()) largest = std::max(largest, magnitude(term.coefficient));
    bytes *= largest;
  }
  if (bytes >= 0x1p63) fail("the size of {} overflows 64 bits", *tensor);
}

/// Those of `values` that could overflow, each once.
Shape unbounded(const Shape& values, const Analyzer& facts) {
  Shape open;
  for (const Dim& value : values) {
    if (value.is_symbol() || std::ranges::count(open, value) > 0) continue;
    const Interval range = facts.bounds(value);
    if (!range.low || !range.high) open.push_back(value);
  }
  return open;
}

}  // namespace

BlockBuilder::BlockBuilder(std::string name) : name_(std::move(name)), scopes_(1) {}

Var BlockBuilder::add_parameter(const std::string& name, const Type& type) {
  if (scopes_.size() > 1) fail("parameter \"{}\" is declared inside a branch or a loop", name);
  with_context(fmt::format("parameter \"{}\"", name), [&] { check_rank(type); });
  Scope& scope = scopes_.front();
  if (std::ranges::count(scope.block.params, name, &Var::name) > 0) {
    fail("two parameters are called \"{}\"", name);
  }
  return *scope.values.insert(scope.block.params.emplace_back(name, type)).first;
}

Var BlockBuilder::parameter(const std::string& name, const ArrayType& type) {
  if (!type.element) fail("parameter \"{}\" needs a type for its elements", name);
  for (const Dim& size : type.element->shape) {
    if (size.constant().value_or(-1) < 0 && size != varying_size()) {
      fail("the elements of parameter \"{}\" can't have the size {}", name, size);
    }
  }
  const Dim length = fresh_symbol("_s");
  Var param = add_parameter(name, with_sizes(type, {length}));
  declare(length);
  scopes_.front().block.binds.push_back(length);
  return param;
}

Var BlockBuilder::parameter(const std::string& name, const TensorType& type) {
  Scope& scope = scopes_.front();
  for (const Dim& dim : type.shape) {
    if (dim.constant().value_or(0) < 0) fail("parameter \"{}\" has the size {}", name, dim);
    for (const std::string& each : dim.symbols()) {
      if (is_reserved_name(each) || scope.aliases.contains(each)) {
        fail("parameter \"{}\": the symbol name \"{}\" is taken", name, each);
      }
    }
  }
  Var param = add_parameter(name, type);
  for (const Dim& dim : type.shape) {
    for (const std::string& each : dim.symbols()) {
      if (!scope.symbols.contains(each)) declare(symbol(each));
    }
    if (dim.is_symbol() && std::ranges::count(scope.block.binds, dim) == 0) {
      scope.block.binds.push_back(dim);
    }
    scope.facts.assume(ge(dim, 0));
  }

  return param;
}

Var BlockBuilder::constant(Tensor value) {
  // The function outlives the caller's memory.
  return emit(ops::Constant{value.owner() ? std::move(value) : value.clone()});
}

Var BlockBuilder::shape_value(const Shape& values) {
  return emit(ops::ShapeValue{values, {static_cast<int64_t>(values.size())}});
}

Var BlockBuilder::integer(const Dim& value) { return emit(ops::ShapeValue{{value}, {}}); }

Var BlockBuilder::emit(const Op& op, const Vars& args) {
  const Vars results = emit_all(op, args);
  if (results.size() != 1) fail("{} has {} results; use emit_all", op.name(), results.size());
  return results[0];
}

Vars BlockBuilder::emit_all(const Op& op, const Vars& args) {
  poll_interrupt();
  auto fresh_size = [&] { return fresh_symbol("_s"); };
  Op resolved = resolve(op);
  Definition definition = define(resolved, args, fresh_size);
  for (const Requirement& requirement : definition.requirements()) {
    // A Check's own message is final; a pass that copies it must not name the origin again.
    const std::string culprit = origin_.empty() ? std::string(op.name()) : origin_;
    const std::string prefix = op.is<ops::Check>() ? "" : escape_braces(culprit) + ": ";
    append_check({requirement.condition, prefix + requirement.message, requirement.values});
  }
  if (op.is<ops::Check>()) return {};
  if (const auto* fits = resolved.as<ops::Fits>()) {
    const Shape open = unbounded(fits->values, facts());
    return open.empty() ? Vars() : append({.op = ops::Fits{open}}, {});
  }
  if (!definition.requirements().empty()) {
    // Under its checks' facts, the binding comes out as it will when a pass copies it.
    resolved = resolve(resolved);
    definition = define(resolved, args, fresh_size);
  }

  const std::vector<int64_t>& sources = definition.result_sources();
  if (sources.size() == 1 && sources[0] < args.size()) return {args[sources[0]]};
  if (sources.size() == 1) {
    if (auto folded = fold(resolved, definition, args)) return {*folded};
  }
  return append({.op = resolved, .args = args, .binds = definition.fresh_sizes()},
                definition.result_types());
}

Var BlockBuilder::compute(
    const Vars& args,
    const std::function<Operand(Definition&, const std::vector<Operand>&)>& define) {
  expect_in_scope(args);
  std::vector<Type> types;
  for (const Var& arg : args) types.push_back(simplify(arg.type()));
  Definition definition(std::move(types), facts());
  const Operand result = define(definition, definition.operands());
  for (const Requirement& needed : definition.requirements()) {
    check(needed.condition, needed.message, needed.values);
  }
  Vars sources = args;
  for (const Definition::Stage& stage : definition.stages()) {
    sources.push_back(emit(ops::Compute{stage.shape, {stage.value}}, sources));
  }
  return sources[result.source];
}

void BlockBuilder::transaction(const std::function<void()>& attempt) {
  const size_t depth = scopes_.size();
  const size_t kept = scopes_.back().block.bindings.size();
  const Analyzer facts_before = facts();
  const Substitution aliases = scopes_.back().aliases;
  try {
    attempt();
  } catch (const Error&) {
    Scope& scope = scopes_[depth - 1];
    for (auto& bindings = scope.block.bindings; bindings.size() > kept; bindings.pop_back()) {
      for (const Var& result : bindings.back().results) scope.values.erase(result);
      for (const Dim& bound : bindings.back().binds) scope.symbols.erase(bound.name());
    }
    scope.facts = facts_before;
    scope.aliases = aliases;
    throw;
  }
}

std::optional<Var> BlockBuilder::fold(const Op& op, const Definition& definition,
                                      const Vars& args) {
  const auto& type = std::get<TensorType>(definition.result_types()[0]);
  if (!is_small(type.shape) || needs_widening(op, definition)) return std::nullopt;

  std::vector<Tensor> constants;
  std::vector<std::optional<Shape>> known;
  for (const Var& arg : args) {
    if (auto value = constant_value(arg); value && value->size() <= most_tracked_elements) {
      constants.push_back(*value);
    }
    known.push_back(contents(arg));
  }
  try {
    if (constants.size() == args.size() && op.symbols().empty()) {
      return constant(evaluate(op, constants)[0]);
    }
    // A Compute is what a ShapeValue is lowered to, so it must stay one.
    if (is_float(type.dtype) || op.is<ops::ShapeValue>() || op.is<ops::Compute>()) return {};
    if (auto tracked = track_contents(definition, known)) {
      if (!tracked->steps.empty()) emit_all(ops::Fits{tracked->steps}, {});
      check(tracked->needs, "a size does not fit the i32 in which the model computes it");
      return emit(ops::ShapeValue{tracked->values, *static_shape(type.shape), type.dtype});
    }
  } catch (const Error&) {
    // A bad index is for run time to report, and an integer that overflows wraps there.
    return std::nullopt;
  }
  return std::nullopt;
}

void BlockBuilder::check(const Cond& condition, const std::string& message, const Shape& values) {
  const ops::Check plain{condition, message, values};
  // Defined first, so that an error now lacks the origin, as those of other operators do.
  if (define(resolve(plain), {}).requirements().empty()) return;
  const std::string prefix = origin_.empty() ? "" : escape_braces(origin_) + ": ";
  emit_all(ops::Check{condition, prefix + message, values}, {});
}

void BlockBuilder::append_check(Requirement requirement) {
  const Cond condition = requirement.condition;
  const Op check = ops::Check{condition, std::move(requirement.message), requirement.values};
  append({.op = resolve(check)}, {});
  scopes_.back().facts.assume(condition);
}

Var BlockBuilder::match_shape(const Var& value, const Shape& pattern) {
  expect_in_scope({value});
  const TensorType type = type_of(value);
  if (type.shape.size() != pattern.size()) fail("{} does not match {}", type, to_string(pattern));
  Substitution& aliases = scopes_.back().aliases;
  for (size_t axis = 0; axis < pattern.size(); ++axis) {
    if (pattern[axis].is_symbol() && !in_scope(pattern[axis])) {
      aliases.emplace(pattern[axis].name(), type.shape[axis]);
    }
  }
  for (size_t axis = 0; axis < pattern.size(); ++axis) {
    check(eq(type.shape[axis], pattern[axis]),
          fmt::format("the shape does not match {}: axis {} has size {{}}, not {{}}",
                      escape_braces(to_string(pattern)), axis),
          {type.shape[axis], pattern[axis]});
  }
  return value;
}

Dim BlockBuilder::read_integer(const Var& value) { return read(value, ops::ReadInteger{}.part_of); }

Dim BlockBuilder::read_part(const Var& value, const Dim& whole) {
  return read(value, facts().simplify(max(resolve(whole), 0)));
}

Dim BlockBuilder::read(const Var& value, const Dim& part_of) {
  expect_in_scope({value});
  const TensorType type = type_of(value);
  if (is_float(type.dtype)) fail("an integer or a bool is needed, not {}", type);
  const Var scalar = emit(ops::Reshape{}, value);
  const ops::ReadInteger op{{}, part_of};
  if (auto known = contents(scalar))
    return op.is_part() ? min(max(known->front(), 0), part_of) : known->front();

  Dim integer = fresh_symbol(op.is_part() ? part_prefix(part_of) : "$");
  append({.op = op, .args = {scalar}, .binds = {integer}}, {});
  scopes_.back().facts.assume(op.range(integer, type.dtype));
  return integer;
}

Function BlockBuilder::finish(const Vars& results, std::vector<std::string> names) {
  if (scopes_.size() > 1) fail("finish is called inside a branch or a loop");
  expect_in_scope(results);
  Block body = scopes_.front().block;
  for (const Var& param : body.params) {
    for (const Dim& dim : sizes_of(param.type())) {
      for (const std::string& name : dim.symbols()) {
        if (std::ranges::count(body.binds, symbol(name)) > 0) continue;
        fail("parameter \"{}\" has the size {}, but no parameter has the size {} itself",
             param.name(), dim, name);
      }
    }
  }
  for (const Var& result : results) {
    if (std::holds_alternative<FunctionType>(result.type())) fail("a result can't be a function");
  }
  if (names.empty()) {
    for (size_t i = 0; i < results.size(); ++i) {
      names.push_back(results.size() == 1 ? "output" : fmt::format("output_{}", i));
    }
  }
  if (names.size() != results.size()) fail("{} results, {} names", results.size(), names.size());
  body.results = results;
  return {name_, std::make_shared<const Block>(std::move(body)), std::move(names)};
}

TensorType BlockBuilder::type_of(const Var& tensor) const {
  return std::get<TensorType>(simplify(tensor.tensor()));
}

Definition BlockBuilder::define(const Op& op, const Vars& args) const {
  return define(op, args, {});
}

Definition BlockBuilder::define(const Op& op, const Vars& args,
                                std::function<Dim()> fresh_size) const {
  expect_in_scope(args);
  std::vector<Type> types;
  for (const Var& arg : args) types.push_back(simplify(arg.type()));
  Definition definition(std::move(types), facts(), std::move(fresh_size));
  if (origin_.empty() && !op.is<ops::Check>()) {
    with_context(std::string(op.name()), [&] { op.define(definition); });
  } else {
    op.define(definition);
  }
  return definition;
}

const Binding* BlockBuilder::producer(const Var& value) const {
  auto found = producers_.find(value);
  return found == producers_.end() ? nullptr : &found->second;
}

std::optional<Tensor> BlockBuilder::constant_value(const Var& value) const {
  const Binding* binding = producer<ops::Constant>(value);
  if (binding == nullptr) return std::nullopt;
  return binding->op.as<ops::Constant>()->value;
}

std::optional<Shape> BlockBuilder::contents(const Var& value) const {
  if (const Binding* binding = producer<ops::ShapeValue>(value)) {
    return map_dims(binding->op.as<ops::ShapeValue>()->values,
                    [&](const Dim& dim) { return facts().simplify(dim); });
  }
  auto tensor = constant_value(value);
  if (!tensor || is_float(tensor->dtype()) || tensor->size() > most_tracked_elements) return {};
  Shape values;
  for (int64_t i = 0; i < tensor->size(); ++i) {
    if (tensor->dtype() == DType::U64 && tensor->integer_at(i) < 0) return std::nullopt;
    values.emplace_back(tensor->integer_at(i));
  }
  return values;
}

Dim BlockBuilder::fresh_symbol(std::string_view prefix) {
  return symbol(fmt::format("{}{}", prefix, fresh_symbols_++));
}

void BlockBuilder::declare(const Dim& symbol) {
  scopes_.back().symbols.insert(symbol.name());
  scopes_.back().facts.declare(symbol);
}

bool BlockBuilder::in_scope(const Dim& dim) const {
  return std::ranges::all_of(dim.symbols(), [&](const std::string& name) {
    return std::ranges::any_of(scopes_, [&](const Scope& s) { return s.symbols.contains(name); });
  });
}

Dim BlockBuilder::resolve(const Dim& dim) const {
  const Dim plain = dim.substitute(scopes_.back().aliases);
  for (const std::string& name : plain.symbols()) {
    if (!in_scope(symbol(name))) fail("the symbol {} has no value here", symbol(name));
  }
  return facts().simplify(plain);
}

Op BlockBuilder::resolve(const Op& op) const {
  // Simplifying every index of a Compute would be slow, so replace symbol by symbol.
  Substitution replacements;
  for (const std::string& name : op.symbols()) {
    const Dim value = resolve(symbol(name));
    if (value != symbol(name)) replacements[name] = value;
  }
  if (replacements.empty()) return without_unit_indices(op);
  return without_unit_indices(
      op.map_dims([&](const Dim& dim) { return dim.substitute(replacements); }));
}

void BlockBuilder::expect_in_scope(const Vars& values) const {
  for (const Var& value : values) {
    if (!value) fail("a value is null");
    if (std::ranges::none_of(scopes_, [&](const Scope& s) { return s.values.contains(value); })) {
      fail("a value of type {} belongs to another block or builder", to_string(value.type()));
    }
  }
}

Type BlockBuilder::simplify(const Type& type) const {
  return map_dims(type, [&](const Dim& dim) { return facts().simplify(dim); });
}

Vars BlockBuilder::append(Binding binding, const std::vector<Type>& types) {
  std::ranges::for_each(types, check_rank);
  std::ranges::for_each(types, check_bytes);
  for (const Dim& symbol : binding.binds) declare(symbol);
  for (const Type& type : types) binding.results.emplace_back("", simplify(type));
  binding.origin = origin_;
  Scope& scope = scopes_.back();
  for (const Var& result : binding.results) {
    scope.values.insert(result);
    producers_.emplace(result, binding);
  }
  scope.block.bindings.push_back(std::move(binding));
  return scope.block.bindings.back().results;
}

}  // namespace supple
