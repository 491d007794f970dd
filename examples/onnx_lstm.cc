// Imports an LSTM from ONNX, compiles it once, runs it at several lengths and saves it.

#include <fmt/core.h>

#include <cstdlib>
#include <string>

#include "examples/adder.h"
#include "frontends/onnx/import.h"
#include "lowering/compile.h"
#include "vm/vm.h"

int main(int argc, char** argv) try {
  if (argc != 3) {
    fmt::print(stderr, "usage: {} examples/demo/adder.onnx OUT.supple\n", argv[0]);
    return 2;
  }

  // The batch and the number of digits stay symbols, as they are in the file.
  const supple::Function function = supple::import_onnx(argv[1]);
  for (const supple::Var& input : function.body->params) {
    fmt::print("input {}: {}\n", input.name(), input.tensor());
  }

  const supple::Executable executable = supple::compile(function);
  supple::VM vm(executable);
  for (const size_t digits : {1, 6, 30}) {
    if (!adder::adds_up(vm, std::string(digits, '9'), "1", "1" + std::string(digits, '0'))) {
      return EXIT_FAILURE;
    }
  }

  // One file holds the code and the weights. deploy.cc runs it.
  executable.save(argv[2]);
} catch (const std::exception& error) {
  fmt::print(stderr, "error: {}\n", error.what());
  return EXIT_FAILURE;
}
