#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/expr_rewrite.h"
#include "ir/kernel.h"

/// What the printers of functions, kernels and expressions share.
namespace supple::text {

using Texts = std::vector<std::string>;

/// Calls `print` on the items in order, and puts commas between what it gives.
template <class Range, class Print = std::identity>
std::string comma_list(const Range& items, Print print = {}) {
  std::string text;
  const char* separator = "";
  for (const auto& item : items) (text += std::exchange(separator, ", ")) += print(item);
  return text;
}

std::string string_text(std::string_view string);
/// A name, which is quoted unless it is an identifier.
std::string name_text(std::string_view name);
/// The shortest text that reads back as this element.
std::string element_text(const Tensor& tensor, int64_t position);

class UniqueNames {
 public:
  /// The text of `wish`, with a number added if it was taken before.
  std::string take(const std::string& wish);

 private:
  std::unordered_set<std::string> taken_;
  std::unordered_map<std::string, int64_t> last_suffix_;
};

/// Renumbers the symbols that the compiler made up, in the order in which they are printed.
class Numbering {
 public:
  Dim rename(const Dim& dim);
  DimMap renamer() {
    return [this](const Dim& dim) { return rename(dim); };
  }

  std::string text(const Dim& dim) { return rename(dim).to_string(); }
  std::string text(const Cond& cond) { return cond.map(renamer()).to_string(); }
  std::string text(const Shape& shape) { return to_string(map_dims(shape, renamer())); }
  std::string text(const Type& type) { return to_string(map_dims(type, renamer())); }

 private:
  Substitution names_;
  std::map<std::string, int64_t> counts_;
};

struct ExprsText {
  /// Lines such as `#0 = a + b`, which name shared or deep parts. They go before the roots.
  Texts macros;
  Texts roots;
};

class ExprPrinter {
 public:
  /// With `buffers` it prints loop IR, where those name the sources and variables are declared.
  explicit ExprPrinter(DimMap rename, const Texts* buffers = nullptr)
      : rename_(std::move(rename)), buffers_(buffers) {}

  ExprsText print(const Exprs& roots);
  std::string source_text(int64_t source) const;

 private:
  enum class Binds : uint8_t { Sum, Product, Tightly };
  struct Printed {
    std::string text;
    Binds binds = Binds::Tightly;
    int64_t height = 0;
  };

  Printed print_node(const Expr& expr) const;
  Printed print_apply(const Expr& expr) const;
  std::string print_reduce(const Expr& expr) const;
  std::string print_bound(const Expr& expr) const;
  std::string list(std::span<const Expr> exprs) const;

  DimMap rename_;
  const Texts* buffers_;
  int64_t macros_ = 0;
  std::unordered_map<Expr, Printed> printed_;
};

/// `name` is the text to call it by.
std::string kernel_text(const loops::Kernel& kernel, const std::string& name);

}  // namespace supple::text
