#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "frontends/onnx/model.h"
#include "frontends/value.h"

namespace supple::onnx {

using frontends::Value;
using frontends::Values;
using Integers = std::vector<int64_t>;
using OptionalValues = std::vector<std::optional<Value>>;

class GraphConverter;

/// A node as its converter sees it. It notes what the converter reads, so that the rest can be
/// refused, and not silently ignored.
class Node {
 public:
  /// An input that is left out is null.
  Node(GraphConverter& graph, const NodeRecord& record, Vars inputs);

  BlockBuilder& builder() const { return builder_; }
  /// For a converter that has subgraphs, or whose result's rank depends on a size.
  GraphConverter& graph() const { return graph_; }
  int64_t opset() const { return record_.opset; }
  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return record_.outputs.size(); }
  bool has_output(size_t position) const;
  const std::optional<SubByteType>& sub_byte_type() const { return record_.sub_byte_type; }

  /// A sequence or an optional is a Value too, of which only `var` is of use.
  Value input(size_t position);
  std::optional<Value> optional_input(size_t position);
  /// One or more.
  Values inputs();

  /// An attribute of any type, or null.
  const AttributeValue* find_attribute(const std::string& name);
  template <class T>
  std::optional<T> attribute(const std::string& name) {
    const AttributeValue* value = find_attribute(name);
    if (value == nullptr) return std::nullopt;
    if (const T* typed = std::get_if<T>(value)) return *typed;
    fail("attribute \"{}\" has the wrong type", name);
  }
  int64_t integer(const std::string& name, int64_t fallback);
  bool flag(const std::string& name, bool fallback = false);
  double real(const std::string& name, double fallback);
  /// One of `known`, of which the first is the default.
  std::string choice(const std::string& name, const std::vector<std::string>& known);
  /// For an attribute that can't change what the converter's results are.
  void ignore(const std::string& name) { find_attribute(name); }

  /// The attribute of that name, or the input that replaced it in a later opset. A number takes
  /// the element type of `like`.
  std::optional<Value> scalar(const std::string& name, size_t position, const Value& like);
  std::optional<Value> list(const std::string& name, size_t position);
  /// Such a list, as expressions.
  std::optional<Shape> sizes(const std::string& name, size_t position);
  /// Such a list, which must be known when compiling.
  std::optional<Integers> integers(const std::string& name, size_t position);

  Value constant(Tensor value) const { return {builder_, builder_.constant(std::move(value))}; }

  /// Converts this node as if it were the built-in operator `op` of that opset, with those inputs.
  /// That operator sees the attributes whose names start with `prefix`, without the prefix.
  Values convert_as(const std::string& op, int64_t opset, const OptionalValues& inputs,
                    const std::string& prefix = "");

  /// Throws Error for an attribute or input that the converter did not read.
  void refuse_unread() const;

 private:
  GraphConverter& graph_;
  BlockBuilder& builder_;
  const NodeRecord& record_;
  Vars inputs_;
  std::set<size_t> read_inputs_;
  std::set<std::string> read_attributes_;
};

template <class T>
T required(std::optional<T> value, const std::string& name) {
  if (!value) fail("\"{}\" is missing", name);
  return *std::move(value);
}

/// The elements of an integer scalar or vector. Those that depend on data are read at run time.
Shape elements_of(const Value& list);
/// Casts as ONNX does: it rounds a float to the nearest integer, and keeps the low bits.
Value cast_to_sub_byte(const Value& x, const SubByteType& type);
/// The axes of a tensor of that rank, each as a position from the front. None may repeat.
Integers checked_axes(const Integers& axes, int64_t rank);
/// `first`, `first + 1` and so on, up to but without `end`.
Integers axes_between(int64_t first, int64_t end);

}  // namespace supple::onnx
