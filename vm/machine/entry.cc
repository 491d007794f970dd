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

template <class Steps>
void Machine::call(std::span<const Tensor> inputs, const Steps& steps) {
  cancelled_.store(false, std::memory_order_relaxed);
  if (time_limit_ > 0) call_start_ = Clock::now();
  const BuiltinState before = builtin_state_;
  auto place_and_run = [&] {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Port& port = program_.inputs[i];
      if (!port.array) values_[port.location] = place_input(port, inputs[i]);
    }
    steps();
  };
  auto attempt = [&](bool tight) {
    const Attempt scope(*this, tight);
    bind_sizes(program_.inputs, inputs, values_);
    device_ ? device_->call(place_and_run) : place_and_run();
  };
  try {
    attempt(false);
  } catch (const Memory::Cramped&) {
    builtin_state_ = before;
    attempt(true);
  }
  if (shape_log_) shape_log_->record(inputs);
}

std::vector<Tensor> Machine::run(std::span<const Tensor> inputs) {
  check_only_tensors(program_);
  std::vector<Tensor> outputs;
  outputs.reserve(program_.outputs.size());
  call(inputs, [&] {
    outputs.clear();
    execute();
    for (size_t i = 0; i < program_.outputs.size(); ++i) outputs.push_back(outputs_.take_tensor(i));
  });
  return outputs;
}

void Machine::run_into(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  check_only_tensors(program_);
  call(inputs, [&] {
    outputs_.supply(outputs, program_.inputs, inputs);
    execute();
    outputs_.fill_supplied();
  });
}

std::vector<Datum> Machine::run(std::span<const Datum> inputs) {
  check_input_count(program_.inputs, inputs.size());
  std::vector<Tensor> tensors;
  tensors.reserve(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = program_.inputs[i];
    const auto* tensor = std::get_if<Tensor>(&inputs[i]);
    if (!port.array && tensor == nullptr) {
      fail("input \"{}\" must be {}", port.name, port.type_text());
    }
    tensors.push_back(port.array ? Tensor() : *tensor);
  }
  std::vector<Datum> outputs;
  outputs.reserve(program_.outputs.size());
  call(tensors, [&] {
    outputs.clear();
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Port& port = program_.inputs[i];
      auto place = [&](const Tensor& input) { return place_input(port, input); };
      if (port.array) set(port.location, array_from(memory_, port, inputs[i], place));
    }
    execute();
    for (size_t i = 0; i < program_.outputs.size(); ++i) {
      const Port& port = program_.outputs[i];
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
