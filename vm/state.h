#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "support/tensor.h"

namespace supple {

namespace vm {
class StateContents;
}

/// The tensors that a model carries from one call to the next, such as a KV cache. They are named
/// after the inputs that they feed, and lie where the model runs. `VM::new_state` makes one.
///
/// Any VM of the same executable and device can run it, and it may outlive them. It is for one
/// thread at a time: a second one gets an Error. After an Error it is as it was.
class State {
 public:
  State(State&&) noexcept;
  State& operator=(State&&) noexcept;
  ~State();

  std::vector<std::string> names() const;
  /// A copy of one tensor, on the host. Sizes that no call has given yet are 0.
  Tensor read(const std::string& name) const;
  /// A state that goes on from here on its own.
  State copy() const;
  /// Goes back to what `VM::new_state` gave.
  void reset();

  /// The size of the axis along which tensors grow. Throws Error if none grows in place, or if
  /// those that have a value differ in it.
  int64_t length() const;
  /// Cuts the tensors that grow back to that length. Throws Error if another tensor depends on what
  /// would go, as a recurrent layer's does.
  void truncate(int64_t length);
  /// Makes each row `i` a copy of row `rows[i]`, which may change the batch size. By default a
  /// tensor's rows lie along the axis that has the batch's symbol, and one of fixed sizes stays as
  /// it is. Throws Error if the axis is needed, as for a batch of fixed size.
  void reorder(const std::vector<int64_t>& rows, std::optional<int64_t> axis = {});

 private:
  friend class VM;
  friend class VMFunction;
  explicit State(std::unique_ptr<vm::StateContents> contents);
  vm::StateContents& contents() const;

  std::unique_ptr<vm::StateContents> contents_;
};

}  // namespace supple
