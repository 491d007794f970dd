#pragma once

#include "ir/function.h"

/// Graph passes for targets with a device, on which the host should wait as seldom as it can.
namespace supple {

/// Replaces each SortRows, which is host code, with a loop of compare-and-exchange steps, or of
/// reductions if it wants only a few rows.
Function sort_by_networks(const Function& function);

/// Moves values between the device and the host code that reads or makes them. A small Compute that
/// leads from sizes, constants and inputs to a size or a branch runs on the host instead.
Function place_on_devices(const Function& function);

}  // namespace supple
