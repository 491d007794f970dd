#include "ir/module.h"

#include <algorithm>

namespace supple {

Module& Module::add(const std::string& name, Function function) {
  if (name.empty()) fail("a function needs a name");
  if (std::ranges::count(functions, name, &Function::name) > 0)
    fail("two functions are called \"{}\"", name);
  function.name = name;
  functions.push_back(std::move(function));
  return *this;
}

const Function& Module::operator[](const std::string& name) const {
  if (name == "main" && functions.size() == 1) return functions[0];
  std::string list;
  for (const Function& function : functions) {
    if (function.name == name) return function;
    list += fmt::format("{}\"{}\"", list.empty() ? "" : ", ", function.name);
  }
  fail("there is no function \"{}\"\nnote: choose from {}", name, list);
}

Var parameter_named(const Function& function, const std::string& name) {
  const Vars& params = function.body->params;
  const auto found = std::ranges::find(params, name, &Var::name);
  return found != params.end() ? *found : Var();
}

Var result_named(const Function& function, const std::string& name) {
  const std::vector<std::string>& names = function.result_names;
  const auto found = std::ranges::find(names, name);
  return found != names.end() ? function.body->results[found - names.begin()] : Var();
}

}  // namespace supple
