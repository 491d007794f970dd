#include "ir/ops/core.h"

#include <algorithm>

#include "ir/expr_rewrite.h"

namespace supple::ops {
namespace {

const ArrayType& array_argument(const Definition& d, size_t count) {
  if (d.arguments().size() != count) {
    fail("it takes {} arguments, not {}", count, d.arguments().size());
  }
  const auto* array = std::get_if<ArrayType>(&d.arguments().front());
  if (array == nullptr) fail("it takes an array, not {}", to_string(d.arguments()[0]));
  return *array;
}

/// The type of one element, with a fresh symbol for each size that varies.
TensorType open_element(Definition& d, const ArrayType& array) {
  if (!array.element) fail("the array is empty, so its elements have no type");
  TensorType element = *array.element;
  for (Dim& size : element.shape) {
    if (size == varying_size()) size = d.fresh_size();
  }
  return element;
}

}  // namespace

std::vector<Type> Constant::infer(Definition& d) const {
  d.operands(0);
  return {type_of(value)};
}

Operand ShapeValue::define(Definition& d) const {
  const Shape sizes(shape.begin(), shape.end());
  if (element_count(sizes) != static_cast<int64_t>(values.size()) || is_float(dtype) ||
      std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    fail("{} values don't make {}", values.size(), TensorType{dtype, sizes});
  }
  return d.tabulate(sizes, [&](const Index& at) {
    Dim value = values.empty() ? 0 : values.back();
    for (auto i = static_cast<int64_t>(values.size()) - 2; i >= 0; --i) {
      value = select(eq(flat_offset(at, sizes), i), values[i], value);
    }
    return cast(dtype, index_value(value));
  });
}

std::vector<Type> Check::infer(Definition& d) const {
  d.operands(0);
  d.require(condition, message, values);
  return {};
}

std::vector<Type> Structured::infer(Definition& /*d*/) const {
  fail("only BlockBuilder's own methods can make it");
}

std::vector<Type> EmptyArray::infer(Definition& d) const {
  d.operands(0);
  return {ArrayType{}};
}

std::vector<Type> Append::infer(Definition& d) const {
  ArrayType array = array_argument(d, 2);
  const auto* added = std::get_if<TensorType>(&d.arguments()[1]);
  if (added == nullptr) fail("an array holds tensors, not {}", to_string(d.arguments()[1]));
  if (!array.element) array.element = *added;
  if (array.element->dtype != added->dtype || array.element->rank() != added->rank()) {
    fail("{} can't hold {}", array, *added);
  }
  for (int64_t axis = 0; axis < added->rank(); ++axis) {
    Dim& size = array.element->shape[axis];
    if (!d.facts().proves_equal(size, added->shape[axis])) size = varying_size();
  }
  array.length = array.length + 1;
  return {array};
}

std::vector<Type> ReadArray::infer(Definition& d) const {
  const ArrayType& array = array_argument(d, 1);
  d.require(ge(index, 0) && lt(index, array.length),
            "index {} is out of range for an array of length {}", {index, array.length});
  return {open_element(d, array)};
}

std::vector<Type> Stack::infer(Definition& d) const {
  const ArrayType& array = array_argument(d, 1);
  TensorType stacked = open_element(d, array);
  stacked.shape.insert(stacked.shape.begin(), array.length);
  return {stacked};
}

std::vector<Operand> Compute::define(Definition& d, const std::vector<Operand>& inputs) const {
  for (const Expr& read : nodes_of_kind(values, Expr::Kind::Load)) {
    if (read.source() < 0 || read.source() >= inputs.size() ||
        inputs[read.source()].dtype != read.dtype() ||
        inputs[read.source()].rank() != read.index().size()) {
      fail("a load of {} with {} indices does not fit argument {}", read.dtype(),
           read.index().size(), read.source());
    }
  }
  std::vector<Operand> results;
  for (const Expr& value : values) {
    for (const std::string& name : value.symbols()) {
      if (name.starts_with("_i") && !at_index(shape).contains(name))
        fail("it has no axis {}", name);
    }
    results.push_back(d.tabulate(shape, [&](const Index& /*axis symbols*/) { return value; }));
  }
  return results;
}

}  // namespace supple::ops
