// Collects the reasons for which passes decline, groups them, and prints them safely.

#include "transforms/remarks.h"

#include <fmt/format.h>

#include <map>
#include <utility>

#include "ir/rewriter.h"

namespace supple {
namespace {

/// A node's name may hold any bytes. The quotes around it stay as they are.
std::string escape_unprintable(std::string_view text) {
  const std::string quoted = fmt::format("{:?}", text);
  std::string escaped = quoted.substr(1, quoted.size() - 2);
  for (size_t at = 0; (at = escaped.find("\\\"", at)) != std::string::npos; ++at)
    escaped.erase(at, 1);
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
