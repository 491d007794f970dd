#include "ir/verifier.h"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "ir/expr_rewrite.h"
#include "ir/ops/core.h"

namespace supple {
namespace {

Type substituted(const Type& type, const Substitution& sizes) {
  return map_dims(type, [&](const Dim& dim) { return dim.substitute(sizes); });
}

void expect_count(size_t count, size_t needed, std::string_view what) {
  if (count != needed) fail("it has {} {} instead of {}", count, what, needed);
}

/// Only a reduction's combiners may use variables, and only the reduction's own.
void expect_no_free_variables(const Exprs& roots) {
  std::unordered_map<Expr, Exprs> free;
  for (const Expr& node : post_order(roots)) {
    Exprs& variables = free[node];
    if (node.kind() == Expr::Kind::Variable) variables.push_back(node);
    auto add = [&](std::span<const Expr> operands) {
      for (const Expr& operand : operands) {
        for (const Expr& each : free[operand]) {
          if (std::ranges::count(variables, each) == 0) variables.push_back(each);
        }
      }
    };
    if (node.kind() != Expr::Kind::Reduce) {
      add(node.operands());
      continue;
    }
    add(node.combiners());
    for (size_t i = 0; i < node.values().size(); ++i) {
      std::erase(variables, left(node.values()[i].dtype(), i));
      std::erase(variables, right(node.values()[i].dtype(), i));
    }
    add(node.values());
    add(node.identities());
  }
  for (const Expr& root : roots) {
    if (!free[root].empty()) fail("the variable {} has no value", free[root][0].name());
  }
}

/// What is visible and known at one place of a function. A block works on a copy.
class Scope {
 public:
  explicit Scope(std::unordered_set<const loops::Kernel*>& verified) : verified_(&verified) {}

  void verify_body(const Block& body) {
    define(body.binds, body.params);
    for (const Var& param : body.params) {
      for (const Dim& size : sizes_of(param.type())) facts_.assume(ge(size, 0));
    }
    verify_bindings(body);
  }

 private:
  void verify_bindings(const Block& block) {
    for (size_t i = 0; i < block.bindings.size(); ++i) {
      const Binding& binding = block.bindings[i];
      with_context(fmt::format("binding {} ({}{}{})", i, binding.op.name(),
                               binding.origin.empty() ? "" : ", from ", binding.origin),
                   [&] { verify_binding(binding); });
    }
    expect_visible(block.results, "result");
  }

  void verify_binding(const Binding& binding) {
    expect_visible(binding.args, "argument");
    expect_visible(binding.op.symbols());
    if (std::ranges::count(binding.blocks, nullptr) > 0) fail("a block is null");
    const auto* branch = binding.op.as<ops::If>();
    const auto* loop = binding.op.as<ops::Loop>();
    if (branch != nullptr || loop != nullptr) {
      const Scope before = *this;
      define(binding.binds, binding.results);
      if (branch != nullptr) return before.verify_if(*branch, binding);
      return before.verify_loop(*loop, binding);
    }
    if (binding.op.is<ops::Lambda>()) return verify_lambda(binding);
    expect_count(binding.blocks.size(), 0, "blocks");
    if (binding.op.is<ops::ReadInteger>()) return verify_read(binding);
    define(binding.binds, binding.results);
    verify_attributes(binding.op);
    verify_call(binding);
  }

  void verify_attributes(const Op& op) {
    for (const auto& [name, field] : op.attributes()) {
      if (auto* const* values = std::get_if<Exprs*>(&field)) expect_no_free_variables(**values);
      auto* const* kernel = std::get_if<loops::KernelRef*>(&field);
      if (kernel != nullptr && **kernel && verified_->insert((*kernel)->get()).second) {
        verify(***kernel);
      }
    }
  }

  void verify_call(const Binding& binding) {
    std::vector<Type> types;
    for (const Var& arg : binding.args) {
      types.push_back(map_dims(arg.type(), [&](const Dim& d) { return facts_.simplify(d); }));
    }
    size_t fresh = 0;
    Definition definition(std::move(types), facts_, [&] {
      if (fresh == binding.binds.size()) fail("it binds too few symbols");
      return binding.binds[fresh++];
    });
    binding.op.define(definition);
    expect_count(binding.binds.size(), fresh, "new symbols");
    for (const Requirement& requirement : definition.requirements()) {
      if (!binding.op.is<ops::Check>()) fail("nothing checks that {}", requirement.condition);
      facts_.assume(requirement.condition);
    }
    expect_count(binding.results.size(), definition.result_types().size(), "results");
    for (size_t i = 0; i < binding.results.size(); ++i) {
      expect_fit(definition.result_types()[i], binding.results[i].type(), "result", i);
    }
  }

  void verify_read(const Binding& binding) {
    expect_count(binding.args.size(), 1, "arguments");
    expect_count(binding.results.size(), 0, "results");
    expect_count(binding.binds.size(), 1, "new symbols");
    const TensorType& type = binding.args[0].tensor();
    if (is_float(type.dtype) || !facts_.proves_equal(element_count(type.shape), 1)) {
      fail("{} is not one integer", type);
    }
    const Dim& integer = binding.binds[0];
    const auto& read = *binding.op.as<ops::ReadInteger>();
    verify_attributes(binding.op);
    declare(integer);
    if (!read.is_part() && !may_be_negative(integer.name()))
      fail("{} can't stand for a negative integer", integer);
    facts_.assume(read.range(integer, type.dtype));
  }

  void verify_lambda(const Binding& binding) {
    expect_count(binding.blocks.size(), 1, "blocks");
    expect_count(binding.results.size(), 1, "results");
    const auto* type = std::get_if<FunctionType>(&binding.results[0].type());
    if (type == nullptr) fail("its result is not a function");
    const Signature& signature = *type->signature;
    const Block& body = *binding.blocks[0];
    expect_count(body.params.size(), signature.params.size() + 1, "parameters");
    expect_count(body.results.size(), signature.results.size(), "results of its body");
    Scope inner = *this;
    inner.define(body.binds, body.params);
    Substitution own;
    for (const Dim& size : body.binds) own.emplace(argument_size(std::ssize(own)).name(), size);
    auto expect_all = [&](const Vars& values, const std::vector<Type>& types, const char* what) {
      for (size_t i = 0; i < types.size(); ++i) {
        const Type declared =
            map_own_dims(types[i], [&](const Dim& d) { return d.substitute(own); });
        inner.expect_fit(values[i].type(), declared, what, i);
      }
    };
    expect_all(body.params, signature.params, "parameter");
    with_context("the body", [&] { inner.verify_bindings(body); });
    expect_all(body.results, signature.results, "result");
    define(binding.binds, binding.results);
  }

  void verify_if(const ops::If& branch, const Binding& binding) const {
    expect_count(binding.args.size(), 0, "arguments");
    expect_count(binding.blocks.size(), 2, "blocks");
    for (const bool taken : {true, false}) {
      const Block& block = *binding.blocks[taken ? 0 : 1];
      with_context(taken ? "the first branch" : "the second branch", [&] {
        expect_count(block.params.size() + block.binds.size(), 0, "parameters");
        Scope inner = *this;
        inner.facts_.assume(taken ? branch.condition : !branch.condition);
        inner.verify_bindings(block);
        inner.expect_passing(block.results, binding.results, binding.binds, "result");
      });
    }
  }

  void verify_loop(const ops::Loop& loop, const Binding& binding) const {
    expect_count(binding.blocks.size(), 1, "blocks");
    const Block& body = *binding.blocks[0];
    const size_t carried = body.params.size();
    Scope inner = *this;
    inner.declare(loop.index);
    if (loop.trips != 0) inner.facts_.declare_index(loop.index, loop.trips);
    inner.define(body.binds, body.params);
    expect_passing(binding.args, body.params, body.binds, "initial value");
    if (loop.conditional) {
      expect_count(body.results.size(), carried, "results");
      if (carried == 0 || body.params[0].type() != Type(TensorType{DType::Bool, {}})) {
        fail("its first carried value is not a bool scalar");
      }
    }
    with_context("the body", [&] { inner.verify_bindings(body); });
    expect_count(binding.results.size(), body.results.size(), "results");
    Vars next = body.results;
    next.resize(std::min(next.size(), carried));
    inner.expect_passing(next, body.params, body.binds, "next value");

    const Substitution last = last_sizes(loop, binding, inner.facts_);
    for (size_t i = 0; i < carried; ++i) {
      expect_fit(substituted(body.params[i].type(), last), binding.results[i].type(), "result", i);
    }
    for (size_t i = carried; i < body.results.size(); ++i) {
      TensorType element = binding.results[i].tensor();
      if (element.rank() == 0 || !facts_.proves_equal(element.shape[0], max(loop.trips, 0))) {
        fail("result {} is {}, but it stacks {} values", i, element, loop.trips);
      }
      element.shape.erase(element.shape.begin());
      inner.expect_fit(body.results[i].type(), element, "stacked value", i);
    }
  }

  /// What each changing size is after the loop: a new symbol, or the end of its steady growth.
  Substitution last_sizes(const ops::Loop& loop, const Binding& binding,
                          const Analyzer& inner) const {
    const Block& body = *binding.blocks[0];
    const Substitution first = match_sizes(body.binds, body.params, binding.args);
    const Substitution next = match_sizes(body.binds, body.params, body.results);
    Substitution last = match_sizes(body.binds, body.params, binding.results);
    for (auto& [name, size] : last) {
      if (std::ranges::count(binding.binds, size) > 0) continue;
      const Dim step = inner.simplify(next.at(name) - symbol(name));
      if (loop.conditional || !is_visible(step.symbols())) {
        fail("nothing shows that the size {} ends as {}", name, size);
      }
      size = first.at(name) + step * max(loop.trips, 0);
    }
    return last;
  }

  /// `values` must fit `targets`, in whose types `symbols` may stand for any sizes.
  void expect_passing(const Vars& values, const Vars& targets, const Shape& symbols,
                      std::string_view what) const {
    expect_count(values.size(), targets.size(), fmt::format("{}s", what));
    const Substitution sizes = match_sizes(symbols, targets, values);
    for (size_t i = 0; i < values.size(); ++i) {
      expect_fit(values[i].type(), substituted(targets[i].type(), sizes), what, i);
    }
  }

  void expect_fit(const Type& actual, const Type& declared, std::string_view what,
                  size_t position) const {
    const DimMap simple = [&](const Dim& size) { return facts_.simplify(size); };
    if (facts_.proves(fits(map_dims(actual, simple), map_dims(declared, simple)))) return;
    fail("{} {} is {}, not {}", what, position, to_string(actual), to_string(declared));
  }

  void declare(const Dim& symbol) {
    if (!symbol.is_symbol() || symbol == varying_size()) fail("{} can't be bound", symbol);
    if (!symbols_.insert(symbol.name()).second) fail("the symbol {} is bound twice", symbol);
    facts_.declare(symbol);
  }

  void define(const Shape& symbols, const Vars& values) {
    if (std::ranges::count(values, Var()) > 0) fail("a value is null");
    for (const Dim& symbol : symbols) declare(symbol);
    const Substitution sizes = match_sizes(symbols, values, values);
    for (const Dim& symbol : symbols) {
      if (!sizes.contains(symbol.name())) fail("no size gives the symbol {} its value", symbol);
    }
    for (const Var& value : values) {
      if (!values_.insert(value).second) fail("a value is defined twice");
      for (const Dim& size : sizes_of(value.type())) expect_visible(size.symbols());
      const auto* array = std::get_if<ArrayType>(&value.type());
      if (array == nullptr || !array->element) continue;
      for (const Dim& size : array->element->shape) {
        if (size != varying_size()) expect_visible(size.symbols());
      }
    }
  }

  bool is_visible(const SymbolNames& names) const { return std::ranges::includes(symbols_, names); }

  void expect_visible(const SymbolNames& names) const {
    for (const std::string& name : names) {
      if (!symbols_.contains(name)) fail("the symbol {} is not in scope", name);
    }
  }

  void expect_visible(const Vars& values, std::string_view what) const {
    for (size_t i = 0; i < values.size(); ++i) {
      if (!values_.contains(values[i])) fail("{} {} is not in scope", what, i);
    }
  }

  Analyzer facts_;
  std::unordered_set<Var> values_;
  std::set<std::string> symbols_;
  std::unordered_set<const loops::Kernel*>* verified_;
};

}  // namespace

void verify(const Function& function) {
  with_context("function " + function.name, [&] {
    if (!function.body) fail("it has no body");
    const Block& body = *function.body;
    std::unordered_set<const loops::Kernel*> verified;
    Scope(verified).verify_body(body);

    std::set<std::string> names;
    for (const Var& param : body.params) {
      if (!names.insert(param.name()).second) fail("two parameters are called {}", param.name());
    }
    expect_count(function.result_names.size(), body.results.size(), "result names");
    for (const Var& result : body.results) {
      if (std::holds_alternative<FunctionType>(result.type())) fail("a result is a function");
    }
  });
}

}  // namespace supple
