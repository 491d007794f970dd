// Runs the model that onnx_lstm.cc saved. This links Supple::vm alone: no LLVM, Z3 or protobuf.

#include <fmt/core.h>

#include <cstdlib>

#include "examples/adder.h"
#include "vm/vm.h"

int main(int argc, char** argv) try {
  if (argc != 2) {
    fmt::print(stderr, "usage: {} ADDER.supple\n", argv[0]);
    return 2;
  }

  supple::VM vm(supple::Executable::load(argv[1]));
  const bool right = adder::adds_up(vm, "27", "45", "72") &&
                     adder::adds_up(vm, "31415926535897", "27182818284590", "58598744820487");
  return right ? EXIT_SUCCESS : EXIT_FAILURE;
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return EXIT_FAILURE;
}
