#pragma once

#include "ir/op.h"

/// In a function that is placed on a device, every tensor is there, except the results of ToHost
/// and of host code.
namespace supple::ops {

/// (tensor): its elements, where host code can read them. It waits for the device, unless the
/// tensor is a constant or an input that came from the host.
struct ToHost {
  static constexpr auto name = "to_host";

  std::vector<Type> infer(Definition& d) const {
    d.operands(1);
    return d.arguments();
  }
};

/// (tensor on the host): its elements, on the device.
struct ToDevice : ToHost {
  static constexpr auto name = "to_device";
};

}  // namespace supple::ops
