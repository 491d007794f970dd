#include "vm/machine.h"

#include <chrono>
#include <cstring>

#include "support/message.h"
#include "vm/inputs.h"

namespace supple::vm {
namespace {

/// The tensors of all the arrays that grew from one another by appending.
struct TensorList {
  struct Element {
    int64_t address;
    std::shared_ptr<void> owner;
    std::vector<int64_t> sizes;
  };
  std::vector<Element> elements;
};

void* as_pointer(int64_t address) { return reinterpret_cast<void*>(address); }
int64_t as_address(const void* pointer) { return reinterpret_cast<int64_t>(pointer); }

bool may_give_owner(Opcode opcode) {
  using enum Opcode;
  return opcode == Move || opcode == Select || opcode == Allocate || opcode == View ||
         opcode == Keep || opcode == ArrayAppend || opcode == ArrayRead;
}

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
    if (may_give_owner(instruction.opcode)) may_own_.push_back(instruction.operands[0]);
  }
  // Workers read the arguments, so these share no cache line with anything else.
  arguments_ =
      allocate_aligned(static_cast<int64_t>(most_operands * sizeof(int64_t)) + tensor_alignment);
}

std::vector<Tensor> Machine::run(std::span<const Tensor> inputs) {
  cancelled_.store(false, std::memory_order_relaxed);
  bind_inputs(program_.inputs, inputs, values_);
  try {
    execute();
    std::vector<Tensor> outputs = collect_outputs();
    drop_owners();
    return outputs;
  } catch (...) {
    drop_owners();
    throw;
  }
}

void Machine::execute() {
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
        set(operands[0], as_address(program_.weights[operands[1]].data()), {});
        break;
      case Opcode::Arena: set(operands[0], as_address(reserve_arena(at(1))), {}); break;
      case Opcode::Allocate:
        owner(0) = allocate_aligned(at(1));
        at(0) = as_address(owner(0).get());
        break;
      case Opcode::View:
        at(0) = add(at(1), at(2));
        owner(0) = owner(1);
        break;
      case Opcode::Copy: copy_bytes(at(0), at(1), at(2)); break;
      case Opcode::Keep: std::tie(at(0), owner(0)) = kept(operands[1], at(2)); break;
      case Opcode::LoadInteger: at(0) = load_integer(at(1), operands[2]); break;

      case Opcode::Launch:
        if (at(1) != 0) launch(operands);
        break;

      case Opcode::ArrayEmpty: set(operands[0], 0, {}); break;
      case Opcode::ArrayAppend: append_to_array(operands); break;
      case Opcode::ArrayRead: read_from_array(operands); break;

      case Opcode::Return: return;
    }
  }
}

const Instruction* Machine::jump(const Instruction* from, int32_t target) const {
  const Instruction* to = &program_.code[target];
  if (to <= from && cancelled_.load(std::memory_order_relaxed)) fail("the call was cancelled");
  return to;
}

void Machine::fail_check(Operands operands) const {
  std::vector<int64_t> details;
  for (Register source : operands.subspan(2)) details.push_back(values_[source]);
  throw Error(with_numbers(program_.messages[operands[1]], details));
}

void Machine::launch(Operands operands) {
  using Clock = std::chrono::steady_clock;
  int32_t kernel = operands[0];
  auto* arguments = static_cast<int64_t*>(arguments_.get());
  std::ranges::transform(operands.subspan(2), arguments, [&](Register r) { return values_[r]; });

  Clock::time_point start = profile_.empty() ? Clock::time_point() : Clock::now();
  KernelOutcome outcome = pool_.launch(kernels_[kernel], arguments, values_[operands[1]]);
  if (!profile_.empty()) {
    profile_[kernel].calls += 1;
    profile_[kernel].seconds += std::chrono::duration<double>(Clock::now() - start).count();
  }
  if (outcome.status != 0) fail_kernel(program_.kernels[kernel], outcome);
}

void* Machine::reserve_arena(int64_t bytes) {
  if (!arena_ || bytes > arena_bytes_) {
    // The headroom keeps inputs that grow a little at each call from moving the arena each time.
    int64_t capacity = std::max(bytes, arena_bytes_ + arena_bytes_ / 4);
    arena_.reset();
    arena_bytes_ = 0;
    arena_ = allocate_aligned(capacity);
    arena_bytes_ = capacity;
  }
  return arena_.get();
}

void Machine::append_to_array(Operands operands) {
  auto [address, owner] = kept(operands[2], values_[operands[3]]);
  std::vector<int64_t> sizes;
  sizes.reserve(operands.size() - 4);
  for (Register size : operands.subspan(4)) sizes.push_back(values_[size]);

  int64_t length = values_[operands[1]];
  auto list = std::static_pointer_cast<TensorList>(owners_[operands[1]]);
  if (!list) {
    list = std::make_shared<TensorList>();
  } else if (list->elements.size() != length) {
    // Another array has already grown from this one.
    auto first = list->elements.begin();
    list = std::make_shared<TensorList>(TensorList{{first, first + length}});
  }
  list->elements.push_back({address, std::move(owner), std::move(sizes)});
  set(operands[0], length + 1, std::move(list));
}

void Machine::read_from_array(Operands operands) {
  int64_t length = values_[operands[1]];
  int64_t index = values_[operands[2]];
  if (index < 0 || index >= length) {
    fail("index {} is out of range for an array of length {}", index, length);
  }
  // Holding the list keeps it alive if a result replaces the array.
  auto list = std::static_pointer_cast<TensorList>(owners_[operands[1]]);
  const TensorList::Element& element = list->elements[index];
  Operands sizes = operands.subspan(3);
  if (sizes.size() > element.sizes.size()) {
    internal_error("reading {} sizes of an element that has {}", sizes.size(),
                   element.sizes.size());
  }
  for (size_t i = 0; i < sizes.size(); ++i) values_[sizes[i]] = element.sizes[i];
  set(operands[0], element.address, element.owner);
}

std::vector<Tensor> Machine::collect_outputs() const {
  std::vector<Tensor> outputs;
  outputs.reserve(program_.outputs.size());
  for (const Port& port : program_.outputs) {
    std::vector<int64_t> shape(port.axes.size());
    std::ranges::transform(port.axes, shape.begin(), [&](const Axis& axis) {
      return axis.size >= 0 ? axis.size : values_[axis.location];
    });
    const Owner& owner = owners_[port.location];
    bool fresh = owner && std::ranges::find(outputs, owner, &Tensor::owner) == outputs.end();
    Tensor output(port.dtype, std::move(shape), as_pointer(values_[port.location]), owner);
    outputs.push_back(fresh ? std::move(output) : output.clone());
  }
  return outputs;
}

void Machine::drop_owners() {
  for (Register holder : may_own_) owners_[holder].reset();
}

void Machine::set(Register result, int64_t value, Owner owner) {
  values_[result] = value;
  owners_[result] = std::move(owner);
}

std::pair<int64_t, Machine::Owner> Machine::kept(Register tensor, int64_t bytes) const {
  if (owners_[tensor]) return {values_[tensor], owners_[tensor]};
  Owner copy = allocate_aligned(bytes);
  copy_bytes(as_address(copy.get()), values_[tensor], bytes);
  return {as_address(copy.get()), copy};
}

}  // namespace supple::vm
