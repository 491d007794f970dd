#include "ir/expr_rewrite.h"
#include "ir/ops/core.h"
#include "ir/registry.h"
#include "ir/text.h"
#include "ir/text/printing.h"
#include "ir/text/syntax.h"
#include "ir/text/weights.h"

namespace supple {
namespace text {
namespace {

/// The kernels that a module's functions call. They are printed before those.
struct KernelTable {
  std::string text;
  UniqueNames names;
  std::unordered_map<const loops::Kernel*, std::string> printed;
};

/// Numbers are handed out as text is made, so each piece is appended in a statement of its own.
class FunctionPrinter {
 public:
  FunctionPrinter(const TextOptions& options, NameWeight name_weight, KernelTable& kernels)
      : options_(options), name_weight_(std::move(name_weight)), kernels_(kernels) {}

  std::string print(const Function& function) {
    const Block& body = *function.body;
    for (const Var& param : body.params) {
      parameter_names_.insert(names_[param] = name_text(param.name()));
    }
    text_ = "fn " + name_text(function.name);
    text_ += "(" + definitions(body.params) + ") {\n";
    print_bindings(body);
    text_ += "  return";
    for (size_t i = 0; i < body.results.size(); ++i) {
      text_ += (i == 0 ? " " : ", ") + name_of(body.results[i]);
      if (i < function.result_names.size() &&
          function.result_names[i] != default_result_name(i, body.results.size())) {
        text_ += " as " + name_text(function.result_names[i]);
      }
    }
    return text_ + "\n}\n";
  }

 private:
  const std::string& name_of(const Var& value) {
    std::string& name = names_[value];
    while (name.empty()) {
      name = fmt::format("v{}", values_++);
      if (parameter_names_.contains(name)) name.clear();
    }
    return name;
  }

  std::string uses(const Vars& values) {
    return comma_list(values, [&](const Var& value) { return name_of(value); });
  }

  std::string definitions(const Vars& values) {
    return comma_list(values, [&](const Var& value) {
      return name_of(value) + ": " + symbols_.text(value.type());
    });
  }

  std::string indent(size_t more = 0) const { return std::string(2 * (depth_ + more), ' '); }

  void print_bindings(const Block& block) {
    ++depth_;
    for (const Binding& binding : block.bindings) print(binding);
    --depth_;
  }

  void print_block(const Block& block) {
    text_ += " {\n";
    print_bindings(block);
    if (!block.results.empty()) text_ += indent(1) + "yield " + uses(block.results) + "\n";
    text_ += indent() + "}";
  }

  void print(const Binding& binding) {
    text_ += indent();
    if (!binding.results.empty()) text_ += definitions(binding.results) + " = ";
    if (binding.op.is<ops::ReadInteger>()) {
      for (const Dim& integer : binding.binds) text_ += symbols_.text(integer) + " = ";
    }
    if (const auto* branch = binding.op.as<ops::If>()) {
      text_ += "if " + symbols_.text(branch->condition);
    } else if (const auto* loop = binding.op.as<ops::Loop>()) {
      print_loop_head(*loop, binding);
    } else if (binding.op.is<ops::Lambda>()) {
      text_ += "lambda (" + definitions(binding.blocks.at(0)->params) + ")";
    } else {
      print_call(binding);
    }
    if (options_.origins && !binding.origin.empty()) text_ += " @ " + string_text(binding.origin);
    for (size_t i = 0; i < binding.blocks.size(); ++i) {
      if (i > 0) text_ += " else";
      print_block(*binding.blocks[i]);
    }
    text_ += '\n';
  }

  void print_loop_head(const ops::Loop& loop, const Binding& binding) {
    text_ += "loop " + symbols_.text(loop.index);
    if (!loop.conditional || loop.trips != INT64_MAX) text_ += " in " + symbols_.text(loop.trips);
    if (loop.conditional) text_ += " while";
    const Vars& params = binding.blocks.at(0)->params;
    Texts carried;
    for (size_t i = 0; i < std::min(params.size(), binding.args.size()); ++i) {
      carried.push_back(definitions({params[i]}));
      carried.back() += " = " + name_of(binding.args[i]);
    }
    text_ += " (" + comma_list(carried) + ")";
  }

  void print_call(const Binding& binding) {
    Texts items;
    if (!binding.args.empty()) items.push_back(uses(binding.args));
    const std::optional<Op> plain = find_operator(binding.op.name());
    const Attributes defaults = plain ? plain->attributes() : Attributes{};
    size_t position = 0;
    for (const Attribute& attribute : binding.op.attributes()) {
      const std::string value = value_of(attribute);
      const bool is_default = position < defaults.size() && value == value_of(defaults[position]);
      if (!is_default) items.push_back(fmt::format("{}={}", attribute.name, value));
      ++position;
    }
    text_ += fmt::format("{}({})", binding.op.name(), comma_list(items));
  }

  std::string value_of(const Attribute& attribute) {
    return std::visit([this](const auto* field) { return show(*field); }, attribute.field);
  }

  template <class Simple>
  static std::string show(const Simple& value) {
    return fmt::format("{}", value);
  }
  static std::string show(ArrayForm form) { return std::string(supple::name_of(form)); }
  static std::string show(const std::string& string) { return string_text(string); }
  static std::string show(const std::vector<int64_t>& integers) {
    return "[" + comma_list(integers, show<int64_t>) + "]";
  }
  std::string show(const Dim& dim) { return symbols_.text(dim); }
  std::string show(const Cond& cond) { return symbols_.text(cond); }
  std::string show(const Shape& shape) { return symbols_.text(shape); }

  std::string show(const Tensor& tensor) const {
    std::string text = tensor.to_string();
    if (tensor.size() > options_.most_elements) {
      return name_weight_ ? text + " weight " + string_text(name_weight_(tensor)) : text;
    }
    text += '{';
    for (int64_t i = 0; i < tensor.size(); ++i) {
      (text += i > 0 ? ", " : "") += element_text(tensor, i);
    }
    return text += '}';
  }

  std::string show(const Exprs& values) {
    int64_t count = 0;
    const Exprs renamed = rename_bound(values, [&] { return bound_symbol(count++); });
    const ExprsText printed = ExprPrinter(symbols_.renamer()).print(renamed);
    const std::string new_line = printed.macros.empty() ? "" : "\n" + indent(2);
    std::string text = "[";
    for (const std::string& macro : printed.macros) text += new_line + macro;
    return text + new_line + comma_list(printed.roots) + "]";
  }

  std::string show(const loops::KernelRef& kernel) {
    if (!kernel) return "<none>";
    std::string& name = kernels_.printed[kernel.get()];
    if (name.empty()) {
      name = kernels_.names.take(kernel->name);
      kernels_.text += kernel_text(*kernel, name) + "\n";
    }
    return name;
  }

  TextOptions options_;
  NameWeight name_weight_;
  std::string text_;
  size_t depth_ = 0;
  Numbering symbols_;
  int64_t values_ = 0;
  std::unordered_map<Var, std::string> names_;
  std::unordered_set<std::string> parameter_names_;
  KernelTable& kernels_;
};

std::string module_text(const Module& module, const TextOptions& options,
                        const NameWeight& name_weight) {
  std::string text;
  for (const auto& [input, output, axis] : module.state) {
    text += fmt::format("state {} = {}{}\n", name_text(input), name_text(output),
                        axis < 0 ? "" : fmt::format(" along {}", axis));
  }
  KernelTable kernels;
  for (const Function& function : module.functions) {
    if (!text.empty()) text += '\n';
    text += FunctionPrinter(options, name_weight, kernels).print(function);
  }
  return kernels.text + text;
}

}  // namespace

std::string print_with_weights(const Module& module, int64_t most_elements,
                               const NameWeight& name_weight) {
  return module_text(module, {.most_elements = most_elements}, name_weight);
}

}  // namespace text

std::string to_text(const Function& function, const TextOptions& options) {
  return text::module_text(function, options, {});
}

std::string to_text(const Module& module, const TextOptions& options) {
  return text::module_text(module, options, {});
}

}  // namespace supple
