#include "ir/text/printing.h"

#include <algorithm>

#include "ir/text/syntax.h"

namespace supple::text {

std::string string_text(std::string_view string) {
  std::string text = "\"";
  for (const char c : string) {
    if (c == '"' || c == '\\' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return text + '"';
}

std::string name_text(std::string_view name) {
  const bool plain =
      !name.empty() && starts_name(name[0]) && std::ranges::all_of(name.substr(1), continues_name);
  return plain ? std::string(name) : string_text(name);
}

std::string element_text(const Tensor& tensor, int64_t position) {
  switch (tensor.dtype()) {
    case DType::Bool: return tensor.integer_at(position) != 0 ? "true" : "false";
    case DType::U64: return std::to_string(static_cast<uint64_t>(tensor.integer_at(position)));
    case DType::F64: return fmt::format("{}", tensor.float_at(position));
    default:
      if (is_integer(tensor.dtype())) return std::to_string(tensor.integer_at(position));
      return fmt::format("{}", static_cast<float>(tensor.float_at(position)));
  }
}

std::string UniqueNames::take(const std::string& wish) {
  std::string name = wish;
  while (!taken_.insert(name).second) name = fmt::format("{}_{}", wish, ++last_suffix_[wish]);
  return name_text(name);
}

Dim Numbering::rename(const Dim& dim) {
  for (const std::string& name : dim.symbols()) {
    for (const std::string& prefix : Texts{"_s", "_t", "$", part_prefix(symbol(name))}) {
      if (name.starts_with(prefix) && !names_.contains(name) &&
          std::ranges::all_of(name.substr(prefix.size()), is_digit)) {
        names_[name] = symbol(fmt::format("{}{}", prefix, counts_[prefix]++));
      }
    }
  }
  return dim.substitute(names_);
}

}  // namespace supple::text
