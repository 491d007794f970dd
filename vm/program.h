#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/datum.h"

namespace supple::vm {

/// A register holds an integer, a tensor or an array. A tensor is its address alone, since the
/// compiler knows its shape in terms of other registers. A tensor on the heap and an array also
/// have an owner, which travels with the value; arena memory, inputs and weights have none.
using Register = int32_t;

/// Operands are registers, except those marked #. The first is the result, where there is one.
/// The numeric values are stored in executables: append only.
enum class Opcode : uint8_t {
  Move,      ///< result, source
  Add,       ///< result, a, b; overflow is an error, as it is for the next four
  Subtract,  ///< result, a, b
  Multiply,  ///< result, a, b
  FloorDiv,  ///< result, a, b; a / 0 is 0
  Mod,       ///< result, a, b; has the sign of b; a % 0 is a
  Min,       ///< result, a, b
  Max,       ///< result, a, b
  Less,      ///< result, a, b; 0 or 1
  Equal,     ///< result, a, b; 0 or 1
  Select,    ///< result, condition, if not zero, if zero

  Jump,        ///< #target
  JumpIfZero,  ///< condition, #target
  Check,       ///< condition, #message, values...; if zero, fails with each "{}" filled in

  Weight,       ///< result, #index
  Arena,        ///< result, bytes; this instruction's own memory, which the VM keeps and grows
  Allocate,     ///< result, bytes; on the heap
  View,         ///< result, tensor, byte offset; shares the tensor's owner
  Copy,         ///< destination, source, bytes
  Keep,         ///< result, tensor, bytes; the tensor if it has an owner, else a copy on the heap
  LoadInteger,  ///< result, tensor, #DType; the first element of a bool or integer tensor

  /// #kernel, work, arguments...; `work` estimates the cycles on one thread. At 0 nothing runs.
  Launch,

  ArrayEmpty,   ///< result
  ArrayAppend,  ///< result, array, tensor, bytes, sizes...; keeps the tensor; `array` is unchanged
  ArrayRead,    ///< result, array, index, results for the sizes...

  Return,  ///< the outputs are in the registers that the signature names

  ArrayAppendRange,  ///< result, array, source array, start, count
  Extend,            ///< result, tensor, its bytes, more, their bytes; joined, with room to grow
  Builtin,           ///< #Builtin, arguments...

  /// result, #target, captured values...; the target is an Enter
  Closure,
  /// closure, #number of arguments, arguments..., results...
  Invoke,
  /// #first, #last, registers for the closure, its captured values and the arguments...
  /// The function writes only to the registers from first to last, which a call saves and restores.
  Enter,
  Leave,  ///< results...
};

struct Instruction {
  Opcode opcode;
  std::vector<int32_t> operands;
};

/// Computes share `part` of `parts`; the shares are independent and may run at once. Returns 0, or
/// 1 plus an index into the kernel's `faults`, with that message's two values left in `details`.
using KernelFunction = int32_t (*)(const int64_t* arguments, int64_t part, int64_t parts,
                                   int64_t* details);

/// One use of a native function. Several may share a symbol.
struct KernelInfo {
  std::string symbol;
  std::string schedule;             ///< such as "contraction 6x64"
  std::string origin;               ///< the model's nodes that it computes
  std::vector<std::string> faults;  ///< messages, each with up to two "{}"
};

struct Axis {
  int64_t size = -1;  ///< -1 unless it is fixed
  std::string text;   ///< "n", "2*n + 1" or "784"
  /// Where the VM puts an input's size, or finds an output's. Input axes that are not fixed and
  /// share a register must be equal.
  Register location = 0;
};

struct Port {
  std::string name;
  DType dtype = DType::F32;
  std::vector<Axis> axes;
  Register location = 0;
  /// For an array, `dtype` and `axes` describe the elements, and axes have no locations.
  std::optional<ArrayForm> array;
  bool any_rank = false;

  /// Such as "f32[n, 784]", or "list of f32[?, 4]".
  std::string type_text() const;
};

/// All that a compiled model consists of.
struct Program {
  std::string architecture;  ///< "x86_64" or "aarch64"
  std::string cpu;
  std::vector<std::string> cpu_features;

  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::string arena_formula;  ///< the arena's bytes in terms of the symbols, for people

  std::vector<Instruction> code;
  /// One value per register. Those that no instruction writes are the program's constants; every
  /// other is written before it is read.
  std::vector<int64_t> registers;
  std::vector<std::string> messages;
  std::vector<KernelInfo> kernels;
  std::string library;  ///< an ELF shared object that defines the kernels; empty if there are none
  std::vector<Tensor> weights;
};

}  // namespace supple::vm
