#pragma once

#include <string>
#include <string_view>

#include "ir/kernel.h"
#include "ir/module.h"

namespace supple {

struct TextOptions {
  /// Larger constants print as their type alone, and the text then does not parse.
  int64_t most_elements = INT64_MAX;
  bool origins = true;
};

/// The function and the kernels that it calls. Values and fresh symbols are numbered in order, so
/// functions that differ only in those names print alike.
std::string to_text(const Function& function, const TextOptions& options = {});
std::string to_text(const Module& module, const TextOptions& options = {});
std::string to_text(const loops::Kernel& kernel);
std::string to_text(const Expr& expr);

/// Errors give the line and column.
Function parse_function(std::string_view text);
Module parse_module(std::string_view text);
loops::KernelRef parse_kernel(std::string_view text);
/// Reads what Dim::to_string writes. Every name is a symbol.
Dim parse_dim(std::string_view text);

}  // namespace supple
