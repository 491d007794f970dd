// Collects the reasons for which passes decline, groups them, and prints them safely.

#include "transforms/remarks.h"

#include <fmt/format.h>

#include <map>
#include <utility>

#include "ir/rewriter.h"

namespace supple {
namespace {

/// The bytes in the first character of `text`. It is 0 for a control character or bad UTF-8.
size_t printable_length(std::string_view text) {
  const auto byte = [&](size_t i) -> unsigned {
    return i < text.size() ? static_cast<unsigned char>(text[i]) : 0U;
  };
  const unsigned first = byte(0);
  if (first < 0x80) return first >= 0x20 && first != 0x7F ? 1 : 0;
  if (first < 0xC2 || first > 0xF4) return 0;
  const size_t length = first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4;
  unsigned code = first & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    if ((byte(i) & 0xC0U) != 0x80) return 0;
    code = (code << 6U) | (byte(i) & 0x3FU);
  }
  const unsigned least = length == 2 ? 0xA0 : length == 3 ? 0x800 : 0x10000;
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code >= least && code <= 0x10FFFF && !is_surrogate ? length : 0;
}

std::string escape_unprintable(std::string_view text) {
  std::string escaped;
  while (!text.empty()) {
    const size_t length = printable_length(text);
    if (length > 0) {
      escaped += text.substr(0, length);
    } else {
      escaped += fmt::format("\\x{:02x}", static_cast<unsigned char>(text[0]));
    }
    text.remove_prefix(length > 0 ? length : 1);
  }
  return escaped;
}

}  // namespace

std::string Remark::to_string() const {
  std::string text =
      escape_unprintable(fmt::format("{}: {} {}: {}", pass, nodes.at(0), outcome, reason));
  for (size_t i = 1; i < nodes.size(); ++i) text += "\n  also " + escape_unprintable(nodes[i]);
  return text;
}

std::string Remark::summary() const {
  std::string text = fmt::format("{} {}: {}", nodes.at(0), outcome, reason);
  if (const size_t others = nodes.size() - 1; others > 0)
    text += fmt::format(" (likewise {} more node{})", others, others == 1 ? "" : "s");
  return escape_unprintable(text);
}

void RemarkLog::add(Remark remark) {
  if (seen_.emplace(remark.pass, remark.nodes.at(0), remark.outcome, remark.reason).second)
    entries_.push_back(std::move(remark));
}

std::vector<Remark> RemarkLog::grouped() const {
  std::vector<Remark> groups;
  std::map<std::tuple<std::string, std::string, std::string, bool>, size_t> positions;
  for (const Remark& entry : entries_) {
    const auto [position, added] = positions.emplace(
        std::make_tuple(entry.pass, entry.outcome, entry.reason, entry.is_warning), groups.size());
    if (added) {
      groups.push_back(entry);
    } else {
      groups[position->second].nodes.push_back(entry.nodes[0]);
    }
  }
  return groups;
}

Remarks Remarks::for_pass(std::string name) const {
  Remarks copy = *this;
  copy.pass_ = std::move(name);
  return copy;
}

Remarks Remarks::with_outcome(std::string_view outcome) const {
  Remarks copy = *this;
  copy.outcome_ = outcome;
  return copy;
}

std::nullopt_t Remarks::declined(const Call& call, std::string_view reason) const {
  return declined(call.original, reason);
}

std::nullopt_t Remarks::declined(const Binding& binding, std::string_view reason) const {
  return declined(node_name_of(binding), reason);
}

std::nullopt_t Remarks::declined(const std::string& node, std::string_view reason) const {
  add(node, reason, false);
  return std::nullopt;
}

void Remarks::warn(const Binding& binding, std::string_view reason) const {
  add(node_name_of(binding), reason, true);
}

void Remarks::add(const std::string& node, std::string_view reason, bool is_warning) const {
  if (log_ == nullptr) return;
  log_->add({pass_, std::vector<std::string>(1, node), outcome_, std::string(reason), is_warning});
}

std::string node_name_of(const Binding& binding) {
  if (!binding.origin.empty()) return binding.origin;
  const auto* compute = binding.op.as<ops::Compute>();
  return compute != nullptr ? "a compute of shape " + to_string(compute->shape)
                            : std::string(binding.op.name());
}

}  // namespace supple
