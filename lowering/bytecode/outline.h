#pragma once

#include "ir/function.h"
#include "vm/format/outline.h"

namespace supple {

/// `lowered` is what the passes have made of `model`.
vm::Outline outline_of(const Function& model, const Function& lowered);

}  // namespace supple
