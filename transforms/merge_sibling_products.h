#pragma once

#include "ir/function.h"

namespace supple {

/// Turns the products of one value with several matrices from outside a loop into slices of one
/// product. The matrices are joined before the loop.
Function merge_sibling_products(const Function& function);

}  // namespace supple
