#include "tools/tensor_files/npy.h"
#include "support/wrong_files.h"

#include <charconv>
#include <cstring>

namespace supple::tools {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

/// NumPy's name for a type, less the byte order, such as "f4".
std::string type_code(DType dtype) {
  if (dtype == DType::Bool) return "b1";
  return fmt::format("{}{}", name_of(dtype)[0], size_of(dtype));
}

DType dtype_with_code(std::string_view code) {
  if (code.starts_with('O')) fail("it holds pickled Python objects, not numbers");
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) {
    auto dtype = static_cast<DType>(i);
    if (dtype != DType::BF16 && type_code(dtype) == code) return dtype;
  }
  fail("its element type \"{}\" is not supported", code);
}

struct Header {
  DType dtype = DType::F32;
  bool big_endian = false;
  bool fortran_order = false;
  std::vector<int64_t> shape;
};

/// Reads a Python literal such as {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : text_(text) {}

  Header parse() {
    Header header;
    seek("descr");
    if (accept("[")) fail("it holds a structured array, which is not supported");
    std::string_view type = quoted();
    header.big_endian = type.starts_with('>');
    header.dtype = dtype_with_code(type.substr(type.find_first_of("<>|=") == 0 ? 1 : 0));

    seek("fortran_order");
    header.fortran_order = accept("True");
    require(header.fortran_order || accept("False"));

    seek("shape");
    require(accept("("));
    for (bool separated = true; !accept(")"); separated = accept(",")) {
      require(separated);
      header.shape.push_back(number());
    }
    return header;
  }

 private:
  static void require(bool condition) {
    if (!condition) fail("its header is damaged");
  }
  void skip_spaces() {
    while (rest_.starts_with(' ')) rest_.remove_prefix(1);
  }
  bool accept(std::string_view token) {
    skip_spaces();
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }
  /// Moves to the value of `key`.
  void seek(std::string_view key) {
    size_t start = text_.find(key);
    require(start != std::string_view::npos && start > 0);
    rest_ = text_.substr(start - 1);
    require(quoted() == key && accept(":"));
  }
  std::string_view quoted() {
    require(accept("'") || accept("\""));
    std::string_view content = rest_.substr(0, rest_.find_first_of("'\""));
    rest_.remove_prefix(content.size());
    require(accept("'") || accept("\""));
    return content;
  }
  int64_t number() {
    skip_spaces();
    int64_t value = 0;
    auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    require(error == std::errc());
    rest_.remove_prefix(end - rest_.data());
    accept("L");  // as Python 2 wrote it
    return value;
  }

  std::string_view text_;
  std::string_view rest_;
};

/// Removes `count` bytes from the front of `bytes`, and returns them.
std::string_view take(std::string_view& bytes, size_t count) {
  if (count > bytes.size())
    fail("it is truncated: at least {} bytes are missing", count - bytes.size());
  std::string_view front = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return front;
}

Header take_header(std::string_view& bytes) {
  refuse_lfs_pointer(bytes);
  if (may_be_pytorch_checkpoint(bytes)) {
    fail(
        "it is a zip archive or a PyTorch checkpoint, not a .npy file\n"
        "note: pass .npz files with --inputs; save PyTorch's tensors with numpy.save");
  }
  if (!bytes.starts_with(magic)) fail("it is {}", bytes.empty() ? "empty" : "not a .npy file");
  int version = static_cast<uint8_t>(take(bytes, magic.size() + 2)[magic.size()]);
  if (version < 1 || version > 3) fail("it has the unknown .npy version {}", version);
  std::string_view length_field = take(bytes, version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_field.data(), length_field.size());
  return HeaderParser(take(bytes, length)).parse();
}

/// Fills `tensor` from elements whose first axis varies fastest.
void copy_from_fortran_order(std::string_view elements, const Tensor& tensor) {
  const std::vector<int64_t>& shape = tensor.shape();
  int64_t width = size_of(tensor.dtype());
  for (int64_t from = 0; from < tensor.size(); ++from) {
    int64_t to = 0;
    int64_t rest = from;
    for (int64_t size : shape) {
      to = to * size + rest % size;
      rest /= size;
    }
    std::memcpy(tensor.data() + to * width, elements.data() + from * width, width);
  }
}

void swap_bytes(const Tensor& tensor) {
  int64_t width = size_of(tensor.dtype());
  for (int64_t at = 0; at < tensor.bytes(); at += width) {
    std::reverse(tensor.data() + at, tensor.data() + at + width);
  }
}

Tensor widened(const Tensor& tensor) {
  Tensor result = Tensor::uninitialized(DType::F32, tensor.shape());
  for (int64_t i = 0; i < tensor.size(); ++i) result.set_float(i, tensor.float_at(i));
  return result;
}

}  // namespace

Tensor parse_npy(std::string_view bytes) {
  Header header = take_header(bytes);
  std::string_view elements = take(bytes, Tensor(header.dtype, header.shape, nullptr).bytes());
  Tensor tensor = Tensor::uninitialized(header.dtype, header.shape);
  if (header.fortran_order) {
    copy_from_fortran_order(elements, tensor);
  } else {
    std::memcpy(tensor.data(), elements.data(), elements.size());
  }
  if (header.big_endian) swap_bytes(tensor);
  if (header.dtype == DType::Bool) {
    // NumPy takes any byte but 0 for true; kernels expect 1.
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.set_integer(i, tensor.integer_at(i));
  }
  return tensor;
}

std::string format_npy(const Tensor& tensor) {
  if (tensor.dtype() == DType::BF16) return format_npy(widened(tensor));
  std::string sizes;
  for (int64_t size : tensor.shape()) sizes += fmt::format("{},", size);
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}), }}",
                                   type_code(tensor.dtype()), sizes);
  // The format asks for spaces and a newline up to a multiple of 64 bytes.
  std::string bytes = std::string(magic) + '\1' + '\0';
  header.append(-(bytes.size() + 2 + header.size() + 1) % 64, ' ') += '\n';
  bytes += {static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  bytes += header;
  bytes.append(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
  return bytes;
}

}  // namespace supple::tools
