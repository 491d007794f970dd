#pragma once

#include "support/host/file.h"
#include "support/target.h"
#include "tests/support/helpers.h"
#include "vm/format/program.h"
#include "vm/vm.h"

namespace supple::vm {

/// Registers below this hold their own number, so that small constants need no setting up.
inline constexpr Register first_variable = 100;

enum Variable : Register {
  n = first_variable,
  m,
  x,
  y,
  z,
  i,
  bytes,
  work,
  flag,
  a,
  b,
  c,
  end_of_variables
};

inline Program program_of(std::vector<Port> inputs, std::vector<Port> outputs,
                          std::vector<Instruction> code) {
  Program program{.architecture = host_architecture(),
                  .cpu = "generic",
                  .functions = {{.params = std::move(inputs), .results = std::move(outputs)}},
                  .code = std::move(code)};
  program.code.push_back({Opcode::Return});
  for (Register r = 0; r < end_of_variables; ++r) program.registers.push_back(r);
  return program;
}

inline Port vector_port(std::string name, Register location, Register length = n) {
  return {std::move(name), DType::F32, {{-1, length == n ? "n" : "m", length}}, location};
}

inline Tensor floats(const std::vector<float>& values) {
  return Tensor::of<float>({static_cast<int64_t>(values.size())}, values);
}

/// y = cbrt(x), on all threads.
inline Program cube_root_program() {
  Program program = program_of({vector_port("x", x)}, {vector_port("y", y)},
                               {{Opcode::Multiply, {bytes, n, 4}},
                                {Opcode::Allocate, {y, bytes}},
                                {Opcode::Multiply, {work, n, 99}},
                                {Opcode::Multiply, {work, work, 99}},
                                {Opcode::Launch, {0, work, y, x, n}}});
  program.kernels = {{"cube_root", "pointwise", "root", {"element {} is negative: {}"}}};
  program.native_code = read_file(SUPPLE_TEST_KERNELS);
  return program;
}

}  // namespace supple::vm
