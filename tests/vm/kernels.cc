// Stands in for the shared object that the compiler makes.

#include <cmath>
#include <cstdint>

namespace {

template <class T>
T* tensor(int64_t argument) {
  return reinterpret_cast<T*>(argument);
}

/// Tests change these bytes in the file, to get a library that differs.
const volatile int64_t mark = 0x4141414141414141;

}  // namespace

extern "C" {

/// Arguments: out, in, n. Calls into libm. Fault 1, with the position and value, if one is
/// negative.
int32_t cube_root(const int64_t* arguments, int64_t part, int64_t parts, int64_t* details) {
  int64_t n = arguments[2];
  for (int64_t i = n * part / parts; i < n * (part + 1) / parts; ++i) {
    float value = tensor<float>(arguments[1])[i];
    if (value < 0) {
      details[0] = i;
      details[1] = static_cast<int64_t>(value);
      return 1;
    }
    tensor<float>(arguments[0])[i] = std::cbrt(value);
  }
  return 0;
}

/// Arguments: out.
int32_t write_mark(const int64_t* arguments, int64_t, int64_t, int64_t*) {
  *tensor<int64_t>(arguments[0]) = mark;
  return 0;
}
}
