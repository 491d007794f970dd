#include "ir/kernel.h"

namespace supple::loops {

void for_each_statement(const Body& body, const std::function<void(const Stmt&)>& visit) {
  for (const Stmt& statement : body) {
    visit(statement);
    if (const auto* loop = statement.as<For>()) for_each_statement(loop->body, visit);
    if (const auto* branch = statement.as<Branch>()) {
      for_each_statement(branch->if_true, visit);
      for_each_statement(branch->if_false, visit);
    }
  }
}

bool Kernel::is_for_gpu() const {
  bool found = false;
  for_each_statement(body, [&](const Stmt& statement) {
    const auto* loop = statement.as<For>();
    found = found || (loop != nullptr && loop->kind == For::Kind::Blocks);
  });
  return found;
}

}  // namespace supple::loops
