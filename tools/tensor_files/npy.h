#pragma once

#include <string>
#include <string_view>

#include "support/tensor.h"

namespace supple::tools {

/// Reads the content of a .npy file, of any byte order and axis order.
Tensor parse_npy(std::string_view bytes);

/// The content of a .npy file. NumPy has no bf16, so that becomes f32.
std::string format_npy(const Tensor& tensor);

}  // namespace supple::tools
