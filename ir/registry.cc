#include "ir/registry.h"

#include <map>
#include <mutex>

#include "ir/ops.h"
#include "ir/text/printing.h"
#include "support/host/fork.h"

namespace supple {
namespace {

struct Registry {
  Registry() {
    for (const Op& op : builtin_operators()) operators.emplace(op.name(), op);
  }

  ForkSafe<> mutex;
  std::map<std::string_view, Op> operators;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

}  // namespace

void register_operator(const Op& op) {
  if (text::name_text(op.name()) != op.name())
    fail("an operator's name must be an identifier, and \"{}\" is not", op.name());
  const std::scoped_lock lock(registry().mutex);
  const bool is_keyword =
      op.name() == "match_shape" || op.name() == "return" || op.name() == "yield";
  if (is_keyword || registry().operators.emplace(op.name(), op).first->second != op)
    fail("the operator name \"{}\" is taken", op.name());
}

std::optional<Op> find_operator(std::string_view name) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().operators.find(name);
  return found == registry().operators.end() ? std::nullopt : std::optional(found->second);
}

std::vector<Op> registered_operators() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<Op> operators;
  for (const auto& [name, op] : registry().operators) operators.push_back(op);
  return operators;
}

}  // namespace supple
