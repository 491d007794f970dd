#include "vm/machine.h"

#include <chrono>
#include <cstring>

#include "support/message.h"
#include "vm/inputs.h"

namespace supple::vm {
namespace {

void* as_pointer(int64_t address) { return reinterpret_cast<void*>(address); }
int64_t as_address(const void* pointer) { return reinterpret_cast<int64_t>(pointer); }

[[noreturn]] void fail_overflow(int64_t a, char operation, int64_t b) {
  fail("a size or index overflows: {} {} {}", a, operation, b);
}

int64_t add(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_add_overflow(a, b, &result)) fail_overflow(a, '+', b);
  return result;
}

int64_t subtract(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_sub_overflow(a, b, &result)) fail_overflow(a, '-', b);
  return result;
}

int64_t multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) fail_overflow(a, '*', b);
  return result;
}

int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1 && a == INT64_MIN) fail_overflow(a, '/', b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

int64_t floor_modulo(int64_t a, int64_t b) {
  if (b == 0) return a;
  if (b == -1) return 0;  // INT64_MIN % -1 traps
  int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

void copy_bytes(int64_t destination, int64_t source, int64_t bytes) {
  if (bytes > 0 && destination != source)
    std::memmove(as_pointer(destination), as_pointer(source), bytes);
}

int64_t load_integer(int64_t address, int32_t dtype) {
  return Tensor(static_cast<DType>(dtype), {}, as_pointer(address)).integer_at(0);
}

std::string with_numbers(const std::string& message, std::span<const int64_t> numbers) {
  std::vector<std::string> values;
  for (const int64_t number : numbers) values.push_back(std::to_string(number));
  return fill_in(message, values);
}

[[noreturn]] void fail_kernel(const KernelInfo& kernel, const KernelOutcome& outcome) {
  if (outcome.status < 1 || outcome.status > kernel.faults.size()) {
    internal_error("kernel {} returned the unknown status {}", kernel.symbol, outcome.status);
  }
  std::string message = with_numbers(kernel.faults[outcome.status - 1], outcome.details);
  throw Error(kernel.origin.empty() ? message
                                    : message + "\nnote: while computing " + kernel.origin);
}

}  // namespace

Machine::Machine(const Program& program, std::span<const KernelFunction> kernels, int threads)
    : program_(program),
      kernels_(kernels),
      values_(program.registers),
      owners_(values_.size()),
      pool_(threads) {
  size_t most_operands = 0;
  for (const Instruction& instruction : program.code) {
    most_operands = std::max(most_operands, instruction.operands.size());
  }
  // Workers read the arguments, so these share no cache line with anything else.
  arguments_ =
      allocate_aligned(static_cast<int64_t>(most_operands * sizeof(int64_t)) + tensor_alignment);
}

class Machine::Cleanup {
 public:
  explicit Cleanup(Machine& machine) : machine_(machine) {}
  Cleanup(const Cleanup&) = delete;
  Cleanup& operator=(const Cleanup&) = delete;
  ~Cleanup() {
    for (Owner& owner : machine_.owners_) owner.reset();
    machine_.frames_.clear();
    machine_.saved_.clear();
    machine_.passed_.clear();
  }

 private:
  Machine& machine_;
};

std::vector<Tensor> Machine::run(std::span<const Tensor> inputs) {
  for (const auto* ports : {&program_.inputs, &program_.outputs}) {
    for (const Port& port : *ports) {
      if (!port.array) continue;
      fail("\"{}\" is {}: run this model from Python, or with VM::run_data", port.name,
           port.type_text());
    }
  }
  const Cleanup cleanup(*this);
  bind_inputs(program_.inputs, inputs, values_);
  execute();
  OutputMaker maker;
  std::vector<Tensor> outputs;
  outputs.reserve(program_.outputs.size());
  for (const Port& port : program_.outputs) outputs.push_back(output_tensor(port, maker));
  return outputs;
}

std::vector<Datum> Machine::run(std::span<const Datum> inputs) {
  const Cleanup cleanup(*this);
  check_input_count(program_.inputs, inputs.size());
  std::vector<Tensor> tensors(inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = program_.inputs[i];
    if (port.array) {
      set(port.location, array_from(port, inputs[i]));
    } else if (const auto* tensor = std::get_if<Tensor>(&inputs[i])) {
      tensors[i] = *tensor;
    } else {
      fail("input \"{}\" must be {}", port.name, port.type_text());
    }
  }
  bind_inputs(program_.inputs, tensors, values_);
  execute();
  OutputMaker maker;
  std::vector<Datum> outputs;
  for (const Port& port : program_.outputs) {
    outputs.push_back(port.array ? maker.array(port, held(port.location))
                                 : output_tensor(port, maker));
  }
  return outputs;
}

void Machine::execute() {
  cancelled_.store(false, std::memory_order_relaxed);
  int64_t* values = values_.data();
  for (const Instruction* next = program_.code.data();;) {
    const Instruction* current = next++;
    Operands operands = current->operands;
    auto at = [&](int operand) -> int64_t& { return values[operands[operand]]; };
    auto owner = [&](int operand) -> Owner& { return owners_[operands[operand]]; };
    auto move_from = [&](int operand) {
      at(0) = at(operand);
      owner(0) = owner(operand);
    };

    switch (current->opcode) {
      case Opcode::Move: move_from(1); break;
      case Opcode::Add: at(0) = add(at(1), at(2)); break;
      case Opcode::Subtract: at(0) = subtract(at(1), at(2)); break;
      case Opcode::Multiply: at(0) = multiply(at(1), at(2)); break;
      case Opcode::FloorDiv: at(0) = floor_divide(at(1), at(2)); break;
      case Opcode::Mod: at(0) = floor_modulo(at(1), at(2)); break;
      case Opcode::Min: at(0) = std::min(at(1), at(2)); break;
      case Opcode::Max: at(0) = std::max(at(1), at(2)); break;
      case Opcode::Less: at(0) = at(1) < at(2); break;
      case Opcode::Equal: at(0) = at(1) == at(2); break;
      case Opcode::Select: move_from(at(1) != 0 ? 2 : 3); break;

      case Opcode::Jump: next = jump(current, operands[0]); break;
      case Opcode::JumpIfZero:
        if (at(0) == 0) next = jump(current, operands[1]);
        break;
      case Opcode::Check:
        if (at(0) == 0) fail_check(operands);
        break;

      case Opcode::Weight:
        set(operands[0], {as_address(program_.weights[operands[1]].data())});
        break;
      case Opcode::Arena: set(operands[0], {as_address(reserve(arenas_[current], at(1)))}); break;
      case Opcode::Allocate:
        owner(0) = allocate_aligned(at(1));
        at(0) = as_address(owner(0).get());
        break;
      case Opcode::View:
        at(0) = add(at(1), at(2));
        owner(0) = owner(1);
        break;
      case Opcode::Copy: copy_bytes(at(0), at(1), at(2)); break;
      case Opcode::Keep: set(operands[0], kept(operands[1], at(2))); break;
      case Opcode::LoadInteger: at(0) = load_integer(at(1), operands[2]); break;

      case Opcode::Launch:
        if (at(1) != 0) launch(operands);
        break;

      case Opcode::ArrayEmpty: set(operands[0], empty_array()); break;
      case Opcode::ArrayAppend: append_to_array(operands); break;
      case Opcode::ArrayRead: read_from_array(operands); break;

      case Opcode::ArrayAppendRange: append_range(operands); break;
      case Opcode::Extend:
        set(operands[0], extend(held(operands[1]), at(2), as_pointer(at(3)), at(4)));
        break;
      case Opcode::Builtin:
        run_builtin(static_cast<Builtin>(operands[0]), gather_arguments(operands.subspan(1)),
                    builtin_state_);
        break;

      case Opcode::Closure: make_closure(operands); break;
      case Opcode::Invoke: next = invoke(current); break;
      case Opcode::Enter: internal_error("a function is entered without a call");
      case Opcode::Leave: next = leave(operands); break;

      case Opcode::Return: return;
    }
  }
}

const Instruction* Machine::jump(const Instruction* from, int32_t target) const {
  const Instruction* to = &program_.code[target];
  if (to <= from) poll_cancellation();
  return to;
}

void Machine::poll_cancellation() const {
  if (cancelled_.load(std::memory_order_relaxed)) fail("the call was cancelled");
}

std::span<const int64_t> Machine::gather_arguments(Operands sources) {
  auto* arguments = static_cast<int64_t*>(arguments_.get());
  std::ranges::transform(sources, arguments, [&](Register r) { return values_[r]; });
  return {arguments, sources.size()};
}

void Machine::fail_check(Operands operands) const {
  std::vector<int64_t> details;
  for (Register source : operands.subspan(2)) details.push_back(values_[source]);
  throw Error(with_numbers(program_.messages[operands[1]], details));
}

void Machine::launch(Operands operands) {
  using Clock = std::chrono::steady_clock;
  int32_t kernel = operands[0];
  const int64_t* arguments = gather_arguments(operands.subspan(2)).data();

  Clock::time_point start = profile_.empty() ? Clock::time_point() : Clock::now();
  KernelOutcome outcome = pool_.launch(kernels_[kernel], arguments, values_[operands[1]]);
  if (!profile_.empty()) {
    profile_[kernel].calls += 1;
    profile_[kernel].seconds += std::chrono::duration<double>(Clock::now() - start).count();
  }
  if (outcome.status != 0) fail_kernel(program_.kernels[kernel], outcome);
}

void* Machine::reserve(Arena& arena, int64_t bytes) {
  if (!arena.memory || bytes > arena.bytes) {
    // The headroom keeps inputs that grow a little at each call from moving the arena each time.
    const int64_t capacity = std::max(bytes, arena.bytes + arena.bytes / 4);
    arena = {};
    arena = {allocate_aligned(capacity), capacity};
  }
  return arena.memory.get();
}

void Machine::append_to_array(Operands operands) {
  std::vector<Element> added{{kept(operands[2], values_[operands[3]]), {}}};
  for (Register size : operands.subspan(4)) added[0].sizes.push_back(values_[size]);
  set(operands[0], append(held(operands[1]), std::move(added)));
}

void Machine::append_range(Operands operands) {
  const Held source = held(operands[2]);
  const int64_t start = values_[operands[3]];
  const int64_t count = values_[operands[4]];
  if (start < 0 || count < 0 || count > source.value - start) {
    fail("{} elements from index {} on are out of range for an array of length {}", count, start,
         source.value);
  }
  // A prefix shares its list, so inserting at the end costs what appending does.
  if (values_[operands[1]] == 0 && start == 0) return set(operands[0], {count, source.owner});
  const auto range = elements_of(source).subspan(start, count);
  set(operands[0], append(held(operands[1]), {range.begin(), range.end()}));
}

void Machine::read_from_array(Operands operands) {
  // Holding the array keeps it alive if a result replaces it.
  const Held array = held(operands[1]);
  const int64_t index = values_[operands[2]];
  if (index < 0 || index >= array.value) {
    fail("index {} is out of range for an array of length {}", index, array.value);
  }
  const Element& element = elements_of(array)[index];
  Operands sizes = operands.subspan(3);
  if (sizes.size() > element.sizes.size()) {
    internal_error("reading {} sizes of an element that has {}", sizes.size(),
                   element.sizes.size());
  }
  for (size_t i = 0; i < sizes.size(); ++i) values_[sizes[i]] = element.sizes[i];
  set(operands[0], element);
}

Tensor Machine::output_tensor(const Port& port, OutputMaker& maker) const {
  std::vector<int64_t> shape(port.axes.size());
  std::ranges::transform(port.axes, shape.begin(), [&](const Axis& axis) {
    return axis.size >= 0 ? axis.size : values_[axis.location];
  });
  return maker.tensor(port.dtype, std::move(shape), held(port.location));
}

void Machine::set(Register result, Held content) {
  values_[result] = content.value;
  owners_[result] = std::move(content.owner);
}

Held Machine::kept(Register tensor, int64_t bytes) const {
  if (owners_[tensor]) return held(tensor);
  Owner copy = allocate_aligned(bytes);
  copy_bytes(as_address(copy.get()), values_[tensor], bytes);
  return {as_address(copy.get()), copy};
}

}  // namespace supple::vm
