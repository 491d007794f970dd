#include "frontends/onnx/converters/windows/windows.h"

#include <algorithm>

namespace supple::onnx {

Integers per_axis(Node& node, const std::string& name, size_t count, int64_t least) {
  Integers numbers = node.attribute<Integers>(name).value_or(Integers{});
  if (numbers.empty()) numbers.assign(count, least);
  if (numbers.size() != count) fail("\"{}\" has {} values, not {}", name, numbers.size(), count);
  for (const int64_t number : numbers) {
    if (number < least) fail("\"{}\" holds {}, which is less than {}", name, number, least);
  }
  return numbers;
}

std::string auto_pad(Node& node) {
  if (node.attribute<std::string>("auto_pad") == "") return "NOTSET";
  return node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

Shape window_of(Node& node, const Value& weights) {
  if (weights.rank() < 3) fail("the weights {} have no spatial axes", weights.type());
  if (const auto window = node.attribute<Integers>("kernel_shape")) {
    Shape expected{weights.dim(0), weights.dim(1)};
    expected.insert(expected.end(), window->begin(), window->end());
    weights.expect_shape("for this kernel_shape, the weight tensor", expected);
  }
  const Shape sizes = weights.shape();
  return {sizes.begin() + 2, sizes.end()};
}

ops::Sliding sliding_of(Node& node, const Value& x, const Shape& window) {
  const size_t axes = window.size();
  if (axes == 0 || x.rank() != axes + 2) {
    fail("the window {} does not fit the input {}", to_string(window), x.type());
  }
  ops::Sliding sliding{per_axis(node, "strides", axes, 1), per_axis(node, "dilations", axes, 1)};
  const Integers pads = per_axis(node, "pads", 2 * axes, 0);
  const std::string mode = auto_pad(node);
  if (mode != "NOTSET" && std::ranges::max(pads) > 0) fail("it has both auto_pad and pads");
  for (int64_t axis = 0; axis < axes; ++axis) {
    Dim before = pads[axis];
    Dim after = pads[axes + axis];
    if (mode.starts_with("SAME")) {
      // As much as the last window, which starts within the input, overhangs.
      const Dim reach = (window[axis] - 1) * sliding.dilations[axis];
      const Dim total = max(reach - (x.dim(2 + axis) - 1) % sliding.strides[axis], 0);
      before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      after = total - before;
    }
    sliding.pad_before.push_back(before);
    sliding.pad_after.push_back(after);
  }
  return sliding;
}

}  // namespace supple::onnx
