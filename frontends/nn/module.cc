#include "frontends/nn/module.h"

#include <unordered_set>

#include "frontends/nn/building.h"

namespace supple::nn {
namespace {

thread_local BlockBuilder* builder_of_call = nullptr;

/// It names the innermost layer, whose name includes those around it.
struct NamedError : Error {
  using Error::Error;
};

/// Makes `builder` the calling one while it lives, and then restores that and its origin.
class CallScope {
 public:
  explicit CallScope(BlockBuilder& builder)
      : builder_(builder),
        outer_(std::exchange(builder_of_call, &builder)),
        origin_(builder.origin()) {}
  ~CallScope() {
    builder_of_call = outer_;
    builder_.set_origin(std::move(origin_));
  }
  CallScope(const CallScope&) = delete;
  CallScope& operator=(const CallScope&) = delete;

 private:
  BlockBuilder& builder_;
  BlockBuilder* outer_;
  std::string origin_;
};

[[noreturn]] void fail_without_forward(size_t inputs) {
  fail(
      "the module does not take {} input{}\n"
      "note: a module overrides `Value forward(Value) const`, which may also take two or three "
      "Values, or `Values forward(Values) const`. One whose forward takes a Tracer can only be "
      "traced",
      inputs, inputs == 1 ? "" : "s");
}

Vars vars_in(BlockBuilder& builder, const Values& values) {
  Vars vars;
  for (const Value& value : values) vars.push_back(frontends::ValueLike(value).in(builder));
  return vars;
}

}  // namespace

BlockBuilder& calling_builder() {
  if (builder_of_call == nullptr) {
    fail(
        "outside the call of a module, nothing says which builder a parameter is to enter\n"
        "note: combine it with a Value, or write `parameter.in(builder)`");
  }
  return *builder_of_call;
}

// NOLINTBEGIN(performance-unnecessary-value-param): an override may assign to its inputs
Value Module::forward(Value /*x*/) const { fail_without_forward(1); }
Value Module::forward(Value /*first*/, Value /*second*/) const { fail_without_forward(2); }
Value Module::forward(Value /*first*/, Value /*second*/, Value /*third*/) const {
  fail_without_forward(3);
}
// NOLINTEND(performance-unnecessary-value-param)

Values Module::forward(Values inputs) const {
  switch (inputs.size()) {
    case 1: return {forward(inputs[0])};
    case 2: return {forward(inputs[0], inputs[1])};
    case 3: return {forward(inputs[0], inputs[1], inputs[2])};
    default: fail_without_forward(inputs.size());
  }
}

Vars Module::forward(Tracer& tracer, const Vars& inputs) const {
  tracer.expect_in_scope(inputs);
  return vars_in(tracer,
                 as_call(tracer, [&] { return forward(frontends::values_of(tracer, inputs)); }));
}

Values Module::operator()(const Values& inputs) const {
  BlockBuilder& builder = inputs.empty() ? calling_builder() : inputs.front().builder();
  return as_call(builder, [&] {
    const Vars vars = vars_in(builder, inputs);
    auto* tracer = dynamic_cast<Tracer*>(&builder);
    return tracer != nullptr ? frontends::values_of(builder, forward(*tracer, vars))
                             : forward(inputs);
  });
}

Var Module::operator()(Tracer& tracer, const Var& input) const {
  return (*this)(Value(tracer, input));
}

Value Module::only_output(const Values& outputs) {
  if (outputs.size() != 1) {
    fail("the module has {} outputs\nnote: to get them all, put the inputs in braces",
         outputs.size());
  }
  return outputs[0];
}

Values Module::as_call(BlockBuilder& builder, const std::function<Values()>& body) const {
  const CallScope scope(builder);
  const auto* tracer = dynamic_cast<const Tracer*>(&builder);
  const std::optional<std::string> origin =
      tracer != nullptr ? tracer->origin_of(*this) : std::nullopt;
  if (!origin) return body();
  builder.set_origin(*origin);
  try {
    return body();
  } catch (const NamedError&) {
    throw;
  } catch (const Error& error) {
    throw NamedError(fmt::format("{}: {}", *origin, error.what()));
  }
}

std::vector<NamedParameter> Module::parameters() const {
  std::vector<NamedParameter> distinct;
  std::unordered_set<Parameter> seen;
  for (const NamedParameter& named : parameters_) {
    if (seen.insert(named.parameter).second) distinct.push_back(named);
  }
  return distinct;
}

Parameter Module::parameter(const std::string& name) const {
  if (const std::optional<Parameter> found = find_parameter(name)) return *found;
  fail("the module has no parameter \"{}\"", name);
}

std::optional<Parameter> Module::find_parameter(const std::string& name) const {
  const auto found = positions_.find(name);
  if (found == positions_.end()) return std::nullopt;
  return parameters_[found->second].parameter;
}

Parameter Module::add_parameter(const std::string& name, const Tensor& initial) {
  return add_parameter(name, Parameter(initial));
}

Parameter Module::add_parameter(const std::string& name, const Parameter& parameter) {
  if (!positions_.emplace(name, parameters_.size()).second)
    fail("two parameters are called \"{}\"", name);
  parameters_.push_back({name, parameter});
  return parameter;
}

void Module::add_module(const std::string& name, const Module& module) {
  if (&module == this) fail("a module can't hold itself");
  for (const NamedParameter& inner : module.parameters_)
    add_parameter(fmt::format("{}.{}", name, inner.name), inner.parameter);
  modules_.emplace_back(name, module.identity_);
  for (const auto& [inner, identity] : module.modules_)
    modules_.emplace_back(fmt::format("{}.{}", name, inner), identity);
}

}  // namespace supple::nn
