#include "tools/html/steps.h"

#include <algorithm>
#include <map>

namespace supple::tools {

std::vector<std::string> nodes_in(const std::string& origin, std::span<const vm::ModelNode> known) {
  std::vector<std::string> nodes;
  for (size_t start = 0; start < origin.size();) {
    const auto is_node_until = [&](size_t end) {
      const std::string_view part = std::string_view(origin).substr(start, end - start);
      return std::ranges::find(known, part, &vm::ModelNode::origin) != known.end();
    };
    const size_t nearest = std::min(origin.find(", ", start), origin.size());
    size_t end = nearest;
    while (end < origin.size() && !is_node_until(end))
      end = std::min(origin.find(", ", end + 1), origin.size());
    if (end == origin.size() && !is_node_until(end)) end = nearest;
    const std::string node = origin.substr(start, end - start);
    if (std::ranges::count(nodes, node) == 0) nodes.push_back(node);
    start = end + 2;
  }
  return nodes;
}

// Steps and kernels are both in the order of the lowered function. The kernels of one launch on a
// GPU follow each other, and are given the same arguments.
std::vector<std::vector<int32_t>> kernels_by_step(const vm::Program& program,
                                                  const vm::FunctionInfo& function) {
  std::map<int32_t, std::vector<int32_t>> arguments;
  for (const auto& [opcode, operands] : program.code_of(function)) {
    if (opcode == vm::Opcode::LaunchDevice)
      arguments[operands[0]].assign(operands.begin() + 2, operands.end());
  }
  int32_t next = function.first_kernel;
  const int64_t end = next + std::ssize(program.kernels_of(function));
  const auto is_next = [&](const vm::Step& step) {
    if (next == end || step.kind != vm::Step::Kind::Work) return false;
    const vm::KernelInfo& kernel = program.kernels[next];
    return kernel.origin == step.origin &&
           (kernel.library.empty() ? kernel.schedule : kernel.library) == step.detail;
  };
  std::vector<std::vector<int32_t>> found;
  for (const vm::Step& step : function.outline.steps) {
    std::vector<int32_t>& own = found.emplace_back();
    if (!is_next(step)) continue;
    do {
      own.push_back(next++);
    } while (is_next(step) && arguments.contains(own[0]) && arguments.contains(next) &&
             arguments[next] == arguments[own[0]]);
  }
  return found;
}

}  // namespace supple::tools
