#pragma once

#include "ir/kernel.h"

namespace supple::loops {

/// Calls `visit` on each statement, and then on those that it has left within it.
void edit_statements(Body& body, const std::function<void(Stmt&)>& visit);

/// Replaces symbols where they are used, and not where a statement binds them.
void substitute(Body& body, const Substitution& replacements);

bool has_loop(const Body& body, For::Kind kind);

/// Every thread runs what lies outside parallel loops. So if a kernel has none, and is not for a
/// GPU, this puts its body into one of a single iteration.
Kernel with_parallel_loop(Kernel kernel);

}  // namespace supple::loops
