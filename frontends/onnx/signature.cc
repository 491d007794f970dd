#include "frontends/onnx/signature.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <set>

namespace supple::onnx {
namespace {

using Sizes = std::vector<DeclaredSize>;

/// Exporters write these for a size that they know nothing about.
bool says_nothing(const std::string& name) { return name.empty() || name == "?" || name == "-1"; }

std::set<std::string> names_in(const std::vector<Declaration>& inputs) {
  std::set<std::string> names;
  for (const Declaration& input : inputs) {
    for (const DeclaredSize& size : input.shape.value_or(Sizes{})) {
      if (const auto* name = std::get_if<std::string>(&size)) names.insert(*name);
    }
  }
  return names;
}

/// Gives equal names one symbol, and every other axis a symbol of its own.
class Symbols {
 public:
  explicit Symbols(std::set<std::string> names) : taken_(std::move(names)) {}

  Dim size_of(const DeclaredSize& size, const std::string& input, size_t axis) {
    if (const auto* number = std::get_if<int64_t>(&size)) return *number;
    const auto& name = std::get<std::string>(size);
    if (says_nothing(name)) return fresh(fmt::format("{}_{}", input, axis));
    if (!is_reserved_name(name)) return symbol(name);
    if (!renamed_.contains(name)) renamed_[name] = fresh(name);
    return renamed_[name];
  }

 private:
  Dim fresh(std::string name) {
    if (is_reserved_name(name)) name = "dim" + name;
    while (!taken_.insert(name).second) name += '_';
    return symbol(name);
  }

  std::set<std::string> taken_;
  std::map<std::string, Dim> renamed_;
};

bool is_identifier(const std::string& text) {
  const auto is_letter = [](unsigned char c) { return std::isalpha(c) || c == '_' || c >= 0x80; };
  return !text.empty() && is_letter(text[0]) && std::ranges::all_of(text, [&](unsigned char c) {
    return is_letter(c) || std::isdigit(c);
  });
}

/// A name that the model uses may be as odd as it likes. Any other odd entry is likelier a slip.
DeclaredSize parse_size(const std::string& text, const std::set<std::string>& declared_names) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc() && end == text.data() + text.size() && number >= 0) return number;
  if (text.empty() ||
      !(is_identifier(text) || says_nothing(text) || declared_names.contains(text))) {
    fail("\"{}\" is neither a size nor a name", text);
  }
  return text;
}

void replace_shape(std::vector<Declaration>& inputs, const std::string& name,
                   const std::vector<std::string>& entries,
                   const std::set<std::string>& declared_names) {
  const auto input = std::ranges::find(inputs, name, &Declaration::name);
  if (input == inputs.end()) {
    std::string list;
    for (const Declaration& other : inputs) {
      list += fmt::format("{}\"{}\"", list.empty() ? "" : ", ", other.name);
    }
    fail("the model has no such input; it has {}", list.empty() ? "none" : list);
  }
  if (input->shape && input->shape->size() != entries.size()) {
    fail("the input has rank {}, but the shape has rank {}", input->shape->size(), entries.size());
  }
  Sizes& sizes = input->shape.emplace();
  for (const std::string& entry : entries) sizes.push_back(parse_size(entry, declared_names));
}

TensorType input_type(const Declaration& input, Symbols& symbols) {
  if (!input.element_type) fail("only tensors are supported as inputs");
  TensorType type{dtype_numbered(*input.element_type)};
  if (!input.shape) fail("its rank is unknown\nnote: give it with --shape {}=...", input.name);
  for (const DeclaredSize& size : *input.shape) {
    type.shape.push_back(symbols.size_of(size, input.name, type.shape.size()));
  }
  return type;
}

}  // namespace

Signature signature_of(const Graph& graph,
                       const std::map<std::string, std::vector<std::string>>& shapes) {
  std::vector<Declaration> inputs = graph.inputs;
  const std::set<std::string> declared_names = names_in(inputs);
  for (const auto& entry : shapes) {
    with_context(fmt::format("--shape for \"{}\"", entry.first),
                 [&] { replace_shape(inputs, entry.first, entry.second, declared_names); });
  }

  Signature signature;
  Symbols symbols(names_in(inputs));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorType type = with_context(fmt::format("input \"{}\"", inputs[i].name),
                                         [&] { return input_type(inputs[i], symbols); });
    const Sizes declared = graph.inputs[i].shape.value_or(Sizes{});
    for (int64_t axis = 0; axis < std::ssize(declared); ++axis) {
      const auto* fixed = std::get_if<int64_t>(&declared[axis]);
      if (fixed != nullptr && type.shape[axis] != *fixed) {
        signature.changes.push_back({i, axis, *fixed, type.shape[axis]});
      }
    }
    signature.inputs.push_back(type);
  }
  return signature;
}

}  // namespace supple::onnx
