#pragma once

#include <concepts>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include "frontends/nn/parameter.h"

/// Models written in C++. Parameters have the names and layouts that PyTorch gives them.
namespace supple::nn {

class Tracer;

/// A layer or a model. A module of your own registers its parameters and the modules within it when
/// it is constructed, and overrides one form of `forward`. Copies share their parameters.
class Module {
 public:
  virtual ~Module() = default;

  virtual Value forward(Value x) const;
  virtual Value forward(Value first, Value second) const;
  virtual Value forward(Value first, Value second, Value third) const;
  /// For any number of inputs and outputs. By default it calls one of the forms above.
  virtual Values forward(Values inputs) const;
  /// For a module that emits its operators one by one. It can only be traced.
  virtual Vars forward(Tracer& tracer, const Vars& inputs) const;

  /// Calls whichever `forward` the module has, which must give one output.
  template <std::convertible_to<Value>... Rest>
  Value operator()(const Value& first, const Rest&... rest) const {
    return only_output((*this)(Values{first, rest...}));
  }
  /// The same for any number of outputs, as in `module({a, b})`.
  Values operator()(const Values& inputs) const;
  Values operator()(std::initializer_list<Value> inputs) const { return (*this)(Values(inputs)); }
  Var operator()(Tracer& tracer, const Var& input) const;
  /// Runs `body` as a call of this module, for a method with arguments of its own. Parameters then
  /// enter `builder`, and in a trace, errors and profiles name the module.
  Values as_call(BlockBuilder& builder, const std::function<Values()>& body) const;

  /// In the order of registration. One that several modules share is listed once.
  std::vector<NamedParameter> parameters() const;
  /// The same, with a shared one under each of its names.
  const std::vector<NamedParameter>& parameter_names() const { return parameters_; }
  /// By a name such as "0.weight".
  Parameter parameter(const std::string& name) const;
  std::optional<Parameter> find_parameter(const std::string& name) const;

 protected:
  Module() = default;
  Module(const Module&) = default;
  Module& operator=(const Module&) = default;

  Parameter add_parameter(const std::string& name, const Tensor& initial);
  Parameter add_parameter(const std::string& name, const Parameter& parameter);
  /// Registers the parameters of `module`, each as "`name`.its name". The caller keeps the module.
  void add_module(const std::string& name, const Module& module);

 private:
  friend class Tracer;
  /// Copies of a module have the same one.
  using Identity = std::shared_ptr<const char>;

  static Value only_output(const Values& outputs);

  Identity identity_ = std::make_shared<const char>();
  std::vector<NamedParameter> parameters_;
  std::unordered_map<std::string, size_t> positions_;
  /// The modules within this one at any depth, by names such as "layers.3.mlp".
  std::vector<std::pair<std::string, Identity>> modules_;
};

/// A copy of a module of any type.
class AnyModule {
 public:
  template <std::derived_from<Module> T>
  AnyModule(T module)  // NOLINT(google-explicit-constructor): so that a list may mix modules
      : module_(std::make_shared<const T>(std::move(module))) {}

  const Module& operator*() const { return *module_; }

 private:
  std::shared_ptr<const Module> module_;
};

enum class Weights : uint8_t {
  /// The parameters' present values become constants, which the compiler folds and packs.
  Bound,
  /// Each call passes them after the inputs, in the order of `Module::parameters`.
  Passed,
};

struct Input {
  std::string name;
  TensorType type;
};

/// The function that `module` computes, for all values of the symbols in the inputs' types.
Function trace(const Module& module, const std::vector<Input>& inputs,
               Weights weights = Weights::Bound);
/// The same with names for the outputs, which `with_state` needs.
Function trace(const Module& module, const std::vector<Input>& inputs,
               std::vector<std::string> output_names, Weights weights = Weights::Bound);

/// The builder of a trace. It knows the names of the traced module's parameters and layers.
class Tracer : public BlockBuilder {
 public:
  Tracer(const Module& module, const std::vector<Input>& inputs, Weights weights);

  /// Without the passed weights.
  const Vars& inputs() const { return inputs_; }
  /// The value that stands for a parameter of the traced module.
  Var weight(const Parameter& parameter) const;
  /// The origin for a module within the traced one, such as `layer "layers.3.mlp"`.
  std::optional<std::string> origin_of(const Module& module) const;

 private:
  Vars inputs_;
  /// Null for a bound weight.
  std::unordered_map<Parameter, Var> weights_;
  std::unordered_map<Module::Identity, std::string> names_;
};

}  // namespace supple::nn
