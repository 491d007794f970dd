#pragma once

#include <string>

#include "vm/format/outline.h"

namespace supple::tools {

/// An `<svg>` element, which Graphviz lays out. Step `i` is the group with the id "step<i>".
std::string graph_as_svg(const vm::Outline& outline);

}  // namespace supple::tools
