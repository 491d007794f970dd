#pragma once

#include <gtest/gtest.h>

#include <string>

#include "vm/executable.h"

/// Checks on code for a GPU. They need the CUDA toolkit, without which no test makes such code.
namespace supple::testing {

enum class Spills : bool { Allowed, Forbidden };

/// Whether NVIDIA's assembler takes each module for sm_80 and for sm_90.
::testing::AssertionResult passes_ptxas(const Executable& executable,
                                        Spills spills = Spills::Allowed);

/// What the simulator has caught since the last call, if anything.
std::string take_device_fault();

}  // namespace supple::testing
