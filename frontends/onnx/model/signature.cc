#include "frontends/onnx/model/signature.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <set>

namespace supple::onnx {
namespace {

using DeclaredSizes = std::vector<DeclaredSize>;

/// Exporters write these for a size that they know nothing about.
bool says_nothing(const std::string& name) { return name.empty() || name == "?" || name == "-1"; }

std::set<std::string> names_in(const std::vector<Declaration>& inputs) {
  std::set<std::string> names;
  for (const Declaration& input : inputs) {
    for (const DeclaredSize& size : input.shape.value_or(DeclaredSizes{})) {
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

auto find_input(std::vector<Declaration>& inputs, const std::string& name) {
  const auto input = std::ranges::find(inputs, name, &Declaration::name);
  if (input != inputs.end()) return input;
  std::string list;
  for (const Declaration& other : inputs) {
    list += fmt::format("{}\"{}\"", list.empty() ? "" : ", ", other.name);
  }
  fail("the model has no such input; it has {}", list.empty() ? "none" : list);
}

void replace_shape(std::vector<Declaration>& inputs, const std::string& name,
                   const std::vector<std::string>& entries,
                   const std::set<std::string>& declared_names) {
  const auto input = find_input(inputs, name);
  if (input->shape && input->shape->size() != entries.size()) {
    fail("the input has rank {}, but the shape has rank {}", input->shape->size(), entries.size());
  }
  DeclaredSizes& sizes = input->shape.emplace();
  for (const std::string& entry : entries) sizes.push_back(parse_size(entry, declared_names));
}

Type input_type(const Declaration& input, Symbols& symbols) {
  if (!input.element_type) fail("only tensors, and sequences and optionals of them, are supported");
  const int64_t element = *input.element_type;
  TensorType type{input.form ? dtype_numbered(element) : storage_numbered(element)};
  if (input.form) {
    for (const DeclaredSize& size : input.shape.value_or(DeclaredSizes{})) {
      const auto* fixed = std::get_if<int64_t>(&size);
      type.shape.push_back(fixed != nullptr ? Dim(*fixed) : varying_size());
    }
    return ArrayType{.element = type, .form = *input.form, .any_rank = !input.shape};
  }
  if (!input.shape) fail("its rank is unknown\nnote: give it with --shape {}=...", input.name);
  for (const DeclaredSize& size : *input.shape) {
    type.shape.push_back(symbols.size_of(size, input.name, type.shape.size()));
  }
  return type;
}

void expect_fit(const Declaration& input, const Tensor& value) {
  if (input.form || !input.element_type) fail("the input is not a tensor");
  const DType dtype = dtype_numbered(*input.element_type);
  if (value.dtype() != dtype) fail("it is {}, but the input holds {}", value, dtype);
  if (!input.shape) return;
  if (input.shape->size() != value.rank()) {
    fail("it is {}, but the input has rank {}", value, input.shape->size());
  }
  for (int64_t axis = 0; axis < value.rank(); ++axis) {
    const auto* fixed = std::get_if<int64_t>(&(*input.shape)[axis]);
    if (fixed != nullptr && *fixed != value.shape()[axis]) {
      fail("it is {}, but axis {} of the input has size {}", value, axis, *fixed);
    }
  }
}

void bind_constant(Graph& graph, const std::string& name, const Tensor& value) {
  for (auto& [initializer, tensor] : graph.initializers) {
    if (initializer != name) continue;
    if (value.dtype() != tensor.dtype()) fail("it is {}, but the model has {}", value, tensor);
    tensor = value;
    return;
  }
  const auto input = find_input(graph.inputs, name);
  expect_fit(*input, value);
  graph.inputs.erase(input);
  graph.initializers.emplace_back(name, value);
}

OutputShape parse_output_shape(const std::vector<std::string>& entries,
                               const std::set<std::string>& declared_names) {
  if (std::ranges::count_if(entries, names_a_batch) != 1)
    fail("an output's shape serves only to place the batch, so one name must have \"batch\" in it");
  OutputShape shape{{}, std::ranges::find_if(entries, names_a_batch) - entries.begin()};
  for (const std::string& entry : entries) shape.sizes.push_back(parse_size(entry, declared_names));
  return shape;
}

}  // namespace

bool names_a_batch(std::string name) {
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name.find("batch") != std::string::npos;
}

Dim unused_symbol(std::string name, const std::vector<Type>& inputs) {
  const auto uses = [&](const Type& type) {
    return std::ranges::count(sizes_of(type), symbol(name)) > 0;
  };
  while (std::ranges::any_of(inputs, uses)) name += '_';
  return symbol(name);
}

void bind_constants(Graph& graph, const std::map<std::string, Tensor>& constants) {
  for (const auto& entry : constants) {
    with_context(fmt::format("the constant for \"{}\"", entry.first),
                 [&] { bind_constant(graph, entry.first, entry.second); });
  }
}

Signature signature_of(const Graph& graph,
                       const std::map<std::string, std::vector<std::string>>& shapes) {
  std::vector<Declaration> inputs = graph.inputs;
  const std::set<std::string> declared_names = names_in(inputs);
  Signature signature;
  for (const auto& entry : shapes) {
    with_context(fmt::format("--shape for \"{}\"", entry.first), [&] {
      const auto output = std::ranges::find(graph.outputs, entry.first, &Declaration::name);
      if (output == graph.outputs.end() ||
          std::ranges::count(inputs, entry.first, &Declaration::name) > 0) {
        replace_shape(inputs, entry.first, entry.second, declared_names);
      } else {
        signature.outputs[output - graph.outputs.begin()] =
            parse_output_shape(entry.second, declared_names);
      }
    });
  }

  Symbols symbols(names_in(inputs));
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Type type = with_context(fmt::format("input \"{}\"", inputs[i].name),
                                   [&] { return input_type(inputs[i], symbols); });
    signature.inputs.push_back(type);
    const auto* tensor = std::get_if<TensorType>(&type);
    if (tensor == nullptr) continue;
    const DeclaredSizes declared = graph.inputs[i].shape.value_or(DeclaredSizes{});
    for (int64_t axis = 0; axis < std::ssize(declared); ++axis) {
      const auto* fixed = std::get_if<int64_t>(&declared[axis]);
      if (fixed != nullptr && tensor->shape[axis] != *fixed) {
        signature.changes.push_back({i, axis, *fixed, tensor->shape[axis]});
      }
    }
  }
  return signature;
}

}  // namespace supple::onnx
