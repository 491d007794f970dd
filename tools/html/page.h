#pragma once

#include <string>

#include "transforms/buckets.h"
#include "vm/format/program.h"

namespace supple::tools {

/// A page that needs no other file. Its sliders start at the upper ends of `sizes`.
std::string html_page(const vm::FunctionInfo& function, const std::string& title,
                      const Ranges& sizes);

}  // namespace supple::tools
