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
  if (array.any_rank) fail("the elements of {} have no one rank, so they can't be read", array);
  TensorType element = *array.element;
  for (Dim& size : element.shape) {
    if (size == varying_size()) size = d.fresh_size();
  }
  return element;
}

ArrayType holding_both(const Definition& d, const ArrayType& a, const ArrayType& b) {
  return merge_elements(a, b,
                        [&](const Dim& x, const Dim& y) { return d.facts().proves_equal(x, y); });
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

Cond ReadInteger::range(const Dim& integer, DType dtype) const {
  if (is_part()) return le(integer, max(part_of, 0));
  return dtype == DType::Bool ? ge(integer, 0) && le(integer, 1) : Cond();
}

std::vector<Type> EmptyArray::infer(Definition& d) const {
  d.operands(0);
  ArrayType array{.form = form};
  if (rank >= 0) array.element = {dtype, Shape(rank, varying_size())};
  return {array};
}

std::vector<Type> Append::infer(Definition& d) const {
  const ArrayType& array = array_argument(d, 2);
  const auto* tensor = std::get_if<TensorType>(&d.arguments()[1]);
  const auto* list = std::get_if<ArrayType>(&d.arguments()[1]);
  if (array.form == ArrayForm::OptionalList ? list == nullptr || list->form != ArrayForm::List
                                            : tensor == nullptr) {
    fail("{} can't hold {}", array, to_string(d.arguments()[1]));
  }
  if (array.form != ArrayForm::List) d.require(eq(array.length, 0), "the optional is full");
  ArrayType added = tensor != nullptr ? ArrayType{*tensor} : *list;
  added.form = array.form;
  return {with_sizes(holding_both(d, array, added), {array.length + 1})};
}

std::vector<Type> AppendRange::infer(Definition& d) const {
  const ArrayType& list = array_argument(d, 2);
  const auto* source = std::get_if<ArrayType>(&d.arguments()[1]);
  if (source == nullptr || list.form != ArrayForm::List) fail("it takes two lists");
  d.require(ge(start, 0) && ge(count, 0) && le(start + count, source->length),
            "{} elements from index {} on are out of range for an array of length {}",
            {count, start, source->length});
  return {with_sizes(holding_both(d, list, *source), {list.length + count})};
}

std::vector<Type> Invoke::infer(Definition& d) const {
  const auto* callee =
      d.arguments().empty() ? nullptr : std::get_if<FunctionType>(&d.arguments().front());
  if (callee == nullptr) fail("its first argument must be a function");
  const Signature& signature = *callee->signature;
  const std::vector<Type> given(d.arguments().begin() + 1, d.arguments().end());
  if (given.size() != signature.params.size()) {
    fail("{} takes {} arguments, not {}", *callee, signature.params.size(), given.size());
  }
  Substitution own;
  for (const Dim& size : argument_sizes(signature, given)) {
    own.emplace(argument_size(std::ssize(own)).name(), size);
  }
  const DimMap here = [&](const Dim& size) { return size.substitute(own); };
  for (size_t i = 0; i < given.size(); ++i) {
    const Type wanted = map_own_dims(signature.params[i], here);
    d.require(fits(given[i], wanted),
              escape_braces(fmt::format("argument {} is {}, not {}", i, to_string(given[i]),
                                        to_string(wanted))));
  }
  std::vector<Type> results;
  for (const Type& declared : signature.results) {
    const Type result = map_own_dims(declared, here);
    results.push_back(with_sizes(result, map_dims(sizes_of(result), [&](const Dim& size) {
                                   return size == varying_size() ? d.fresh_size() : size;
                                 })));
  }
  return results;
}

std::vector<Type> ReadArray::infer(Definition& d) const {
  const ArrayType& array = array_argument(d, 1);
  d.require(ge(index, 0) && lt(index, array.length),
            "index {} is out of range for an array of length {}", {index, array.length});
  if (array.form != ArrayForm::OptionalList) return {open_element(d, array)};
  return {ArrayType{array.element, d.fresh_size(), ArrayForm::List, array.any_rank}};
}

std::vector<Type> Stack::infer(Definition& d) const {
  const ArrayType& array = array_argument(d, 1);
  if (array.form != ArrayForm::List) fail("it takes a list, not {}", array);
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
      if (is_axis_symbol(name) && !at_index(shape).contains(name)) fail("it has no axis {}", name);
    }
    results.push_back(d.tabulate(shape, [&](const Index& /*axis symbols*/) { return value; }));
  }
  return results;
}

}  // namespace supple::ops
