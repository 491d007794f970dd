#pragma once

#include "ir/function.h"

namespace supple {

/// Defines a constant that several blocks have just once, at the start of the function.
Function share_constants(const Function& function);

}  // namespace supple
