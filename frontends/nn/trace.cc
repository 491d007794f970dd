#include "frontends/nn/module.h"

namespace supple::nn {

Tracer::Tracer(const Module& module, const std::vector<Input>& inputs, Weights weights) {
  for (const Input& input : inputs) inputs_.push_back(parameter(input.name, input.type));
  for (const auto& [name, each] : module.parameters()) {
    weights_.emplace(each.alias(), weights == Weights::Passed
                                       ? parameter(name, supple::type_of(each.value()))
                                       : Var());
  }
  for (const auto& [name, identity] : module.modules_) names_.emplace(identity, name);
}

Var Tracer::weight(const Parameter& parameter) const {
  const auto found = weights_.find(parameter);
  if (found == weights_.end()) {
    fail(
        "a parameter of type {} does not belong to the traced module\n"
        "note: a module registers the modules within it with add_module, or in Python as "
        "attributes",
        parameter.value());
  }
  // That a bound weight is emitted only at its first use is nothing that callers can see.
  return found->second ? found->second : parameter.constant_in(const_cast<Tracer&>(*this));
}

std::optional<std::string> Tracer::origin_of(const Module& module) const {
  const auto found = names_.find(module.identity_);
  if (found == names_.end()) return std::nullopt;
  return fmt::format("layer \"{}\"", found->second);
}

Function trace(const Module& module, const std::vector<Input>& inputs, Weights weights) {
  return trace(module, inputs, std::vector<std::string>(), weights);
}

Function trace(const Module& module, const std::vector<Input>& inputs,
               std::vector<std::string> output_names, Weights weights) {
  Tracer tracer(module, inputs, weights);
  const Vars outputs =
      inputs.empty() ? module.forward(tracer, {})
                     : frontends::vars_of(module(frontends::values_of(tracer, tracer.inputs())));
  return tracer.finish(outputs, std::move(output_names));
}

}  // namespace supple::nn
