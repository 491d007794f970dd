#pragma once

#include <fmt/ranges.h>

#include <sstream>

#include "support/host/file.h"
#include "vm/vm.h"

/// For programs that have only the runtime. A file has a line like "f32 2 3", and then the
/// elements.
namespace supple {

inline Tensor read_tensor(const std::string& path) {
  const std::string content = read_file(path);
  const size_t start = content.find('\n') + 1;
  std::istringstream header(content.substr(0, start));
  std::string name;
  header >> name;
  const std::optional<DType> dtype = dtype_named(name);
  if (!dtype) fail("{} does not hold a tensor", path);
  std::vector<int64_t> shape;
  for (int64_t size = 0; header >> size;) shape.push_back(size);

  Tensor tensor = Tensor::uninitialized(*dtype, shape);
  if (content.size() - start != tensor.bytes()) fail("{} has the wrong size for {}", path, tensor);
  content.copy(reinterpret_cast<char*>(tensor.data()), tensor.bytes(), start);
  return tensor;
}

inline void write_tensor(const std::string& path, const Tensor& tensor) {
  write_file(path, [&](const ByteSink& sink) {
    sink(fmt::format("{} {}\n", tensor.dtype(), fmt::join(tensor.shape(), " ")));
    sink(std::string_view(reinterpret_cast<const char*>(tensor.data()), tensor.bytes()));
  });
}

/// Writes `stem`.0, `stem`.1 and so on, or else `stem`.error.
inline void record_call(VM& vm, std::span<const Tensor> inputs, const std::string& stem) {
  std::vector<Tensor> outputs;
  try {
    outputs = vm.run(inputs);
  } catch (const Error& error) {
    write_file(stem + ".error", error.what());
  }
  for (size_t i = 0; i < outputs.size(); ++i) {
    write_tensor(fmt::format("{}.{}", stem, i), outputs[i]);
  }
}

}  // namespace supple
