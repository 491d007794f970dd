#pragma once

#include <vector>

#include "ir/module.h"
#include "vm/format/program.h"

namespace supple {

/// Which of a function's parameters and results are the state's.
class StatePorts {
 public:
  /// Both outlive it.
  StatePorts(const Function& function, const std::vector<StateTensor>& state)
      : function_(function), state_(state) {}

  Vars state_params() const;
  /// Where `arrange` puts that result.
  int32_t position_of_result(int64_t result) const;
  /// Takes ports in the function's order. It marks those of the state, puts them last, and gives
  /// their axes the model's order.
  void arrange(vm::FunctionInfo& info) const;

 private:
  int32_t tensor_named(const std::string& name, std::string StateTensor::* side) const;

  const Function& function_;
  const std::vector<StateTensor>& state_;
};

/// The type of each tensor, how it starts and where its rows are, as the functions' ports show it.
std::vector<vm::StateInfo> describe_state(const std::vector<StateTensor>& state,
                                          const std::vector<vm::FunctionInfo>& functions);

}  // namespace supple
