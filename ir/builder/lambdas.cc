// BlockBuilder's function values.

#include <algorithm>

#include "ir/block_builder.h"
#include "ir/ops/core.h"

namespace supple {

FunctionType BlockBuilder::function_type(const std::vector<Type>& params,
                                         const std::vector<Type>& results) const {
  Substitution own;
  int64_t count = 0;
  auto is_new = [&](const Dim& size) {
    return size.is_symbol() && !in_scope(size) && !own.contains(size.name()) &&
           !scopes_.back().aliases.contains(size.name());
  };
  Signature signature{params, results};
  for (Type& param : signature.params) {
    Shape sizes = sizes_of(param);
    for (Dim& size : sizes) {
      if (size == varying_size()) size = symbol(fmt::format("_unnamed{}", count));
      if (is_new(size)) own[size.name()] = argument_size(count++);
    }
    param = with_sizes(param, sizes);
  }
  const DimMap rename = [&](const Dim& size) {
    if (is_new(size)) return varying_size();
    Substitution values = own;
    for (const std::string& name : size.symbols()) {
      if (!own.contains(name)) values[name] = resolve(symbol(name));
    }
    return size.substitute(values);
  };
  for (auto* types : {&signature.params, &signature.results}) {
    for (Type& type : *types) type = map_own_dims(type, rename);
  }
  return {std::make_shared<const Signature>(std::move(signature))};
}

Var BlockBuilder::lambda(const std::vector<Type>& params, const std::vector<Type>& results,
                         const std::function<Vars(const Var&, const Vars&)>& body) {
  const FunctionType type = function_type(params, results);
  const Signature& signature = *type.signature;
  const std::string origin = origin_;
  Nested nested(*this);

  Block head;
  Substitution own;
  for (size_t i = 0; i < params.size(); ++i) {
    const Shape sizes = sizes_of(signature.params[i]);
    for (size_t axis = 0; axis < sizes.size(); ++axis) {
      if (!is_argument_size(sizes[axis]) || own.contains(sizes[axis].name())) continue;
      const Dim size = own[sizes[axis].name()] = head.binds.emplace_back(fresh_symbol("_s"));
      declare(size);
      const std::string given = sizes_of(params[i])[axis].name();
      if (!is_reserved_name(given)) scopes_.back().aliases[given] = size;
    }
  }
  const DimMap inside = [&](const Dim& size) { return size.substitute(own); };
  for (const Type& param : signature.params)
    head.params.emplace_back("", map_own_dims(param, inside));
  const Vars arguments = head.params;
  head.params.emplace_back("", type);
  scopes_.back().values.insert(head.params.begin(), head.params.end());

  const Vars given = body(head.params.back(), arguments);
  expect_in_scope(given);
  if (given.size() != results.size()) {
    fail("the function has {} results, but its body gives {}", results.size(), given.size());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const Type declared = simplify(map_own_dims(signature.results[i], inside));
    check(fits(simplify(given[i].type()), declared),
          escape_braces(fmt::format("result {} of the function is {}, not {}", i,
                                    to_string(given[i].type()), to_string(declared))));
  }
  Block block = nested.close(given).block;
  block.params = head.params;
  block.binds = head.binds;
  origin_ = origin;
  return append({.op = ops::Lambda{}, .blocks = {std::make_shared<const Block>(std::move(block))}},
                {type})[0];
}

Vars BlockBuilder::invoke(const Var& function, Vars args) {
  args.insert(args.begin(), function);
  return emit_all(ops::Invoke{}, args);
}

}  // namespace supple
