// How a call of the Machine begins and ends.

#include "vm/machine/inputs.h"
#include "vm/machine/machine.h"

namespace supple::vm {

class Machine::Attempt {
 public:
  Attempt(Machine& machine, bool tight) : machine_(machine) { machine_.memory_.begin_call(tight); }
  Attempt(const Attempt&) = delete;
  Attempt& operator=(const Attempt&) = delete;
  ~Attempt() {
    for (Owner& owner : machine_.owners_) {
      if (owner) owner = {};
    }
    machine_.frames_.clear();
    machine_.saved_.clear();
    machine_.passed_.clear();
    machine_.outputs_.clear();
    machine_.uploaded_.clear();
    machine_.memory_.end_call();
  }

 private:
  Machine& machine_;
};

void Machine::accept_state(const Callee& callee) {
  if (callee.state == nullptr) {
    if (!callee.function.uses_state()) return;
    fail("function \"{}\" needs a state\nnote: make one with new_state, and pass it to each call",
         callee.function.name);
  }
  if (&callee.state->program() != &program_) fail("the state belongs to another executable");
  StateStore& store = callee.state->store();
  if (store.device() != loaded_) {
    fail("the state is on CUDA device {}, but the VM runs on device {}",
         store.device()->context().ordinal(), loaded_->context().ordinal());
  }
  store.move_to(budget_);
}

template <class Steps>
void Machine::call(const Callee& callee, std::span<const Tensor> inputs, const Steps& steps) {
  const FunctionInfo& function = callee.function;
  accept_state(callee);
  cancelled_.store(false, std::memory_order_relaxed);
  if (time_limit_ > 0) call_start_ = Clock::now();
  const BuiltinState before = builtin_state_;
  const bool uses_state = function.uses_state();
  // A state changes only once its call is known to have succeeded. A capture can't wait for that.
  const auto wait_for_state = [&] {
    if (uses_state && device_) device_->wait();
  };
  auto place_and_run = [&] {
    wait_for_state();
    if (uses_state) state_.begin(*callee.state, function);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Port& port = function.params[i];
      if (!port.array) values_[port.location] = place_input(port, inputs[i]);
    }
    steps();
    if (uses_state) state_.collect();
    wait_for_state();
  };
  auto attempt = [&](bool tight) {
    const Attempt scope(*this, tight);
    outputs_.begin(function.outputs());
    bind_sizes(function, inputs, values_);
    device_ ? device_->call(place_and_run) : place_and_run();
  };
  try {
    try {
      attempt(false);
    } catch (const Memory::Cramped&) {
      state_.roll_back();
      builtin_state_ = before;
      attempt(true);
    }
    if (shape_log_) shape_log_->record(&function - program_.functions.data(), values_);
  } catch (...) {
    state_.roll_back();
    throw;
  }
  state_.commit();
}

std::vector<Tensor> Machine::run(const Callee& callee, std::span<const Tensor> inputs) {
  check_only_tensors(callee.function);
  const size_t count = callee.function.outputs().size();
  std::vector<Tensor> outputs;
  outputs.reserve(count);
  call(callee, inputs, [&] {
    outputs.clear();
    execute(callee.function);
    for (size_t i = 0; i < count; ++i) outputs.push_back(outputs_.take_tensor(i));
  });
  return outputs;
}

void Machine::run_into(const Callee& callee, std::span<const Tensor> inputs,
                       std::span<const Tensor> outputs) {
  check_only_tensors(callee.function);
  call(callee, inputs, [&] {
    outputs_.supply(outputs, callee.function.inputs(), inputs);
    execute(callee.function);
    outputs_.fill_supplied();
  });
}

std::vector<Datum> Machine::run(const Callee& callee, std::span<const Datum> inputs) {
  const std::span<const Port> params = callee.function.inputs();
  const std::span<const Port> results = callee.function.outputs();
  check_input_count(params, inputs.size());
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = params[i];
    const auto* tensor = std::get_if<Tensor>(&inputs[i]);
    if (!port.array && tensor == nullptr) {
      fail("input \"{}\" must be {}", port.name, port.type_text());
    }
    tensors.push_back(port.array ? Tensor() : *tensor);
  }
  std::vector<Datum> outputs;
  outputs.reserve(results.size());
  call(callee, tensors, [&] {
    outputs.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Port& port = params[i];
      auto place = [&](const Tensor& input) { return place_input(port, input); };
      if (port.array) set(port.location, array_from(memory_, port, inputs[i], place));
    }
    execute(callee.function);
    for (size_t i = 0; i < results.size(); ++i) {
      const Port& port = results[i];
      outputs.push_back(port.array ? outputs_.take_array(i, held(port.location))
                                   : outputs_.take_tensor(i));
    }
  });
  return outputs;
}

void Machine::release_memory() {
  memory_.release();
  if (device_) device_->release_memory();
  frames_.shrink_to_fit();
  saved_.shrink_to_fit();
}

}  // namespace supple::vm
