// Builds the outline that an executable stores for `inspect`: the model's nodes, the steps that
// run, and each arena buffer's offset and lifetime. A lowered function passes data through buffers,
// so the edges between steps are recovered by tracking which steps have written to each.

#include "lowering/bytecode/outline.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "ir/kernel.h"
#include "ir/ops/core.h"
#include "ir/ops/library.h"
#include "ir/ops/memory.h"
#include "ir/ops/room.h"
#include "support/builtins.h"
#include "transforms/analysis/costs.h"
#include "transforms/dataflow.h"
#include "transforms/memory/lifetimes.h"

namespace supple {
namespace {

/// Each origin, with the types of those of its values that others use.
std::vector<vm::ModelNode> nodes_of(const Function& model) {
  const Dataflow flow(*model.body);
  std::vector<vm::ModelNode> nodes;
  std::unordered_map<std::string, size_t> positions;
  for_each_binding(*model.body, [&](const Binding& binding) {
    if (binding.origin.empty()) return;
    const auto [entry, is_new] = positions.try_emplace(binding.origin, nodes.size());
    if (is_new) nodes.push_back({binding.origin, ""});
    std::string& types = nodes[entry->second].types;
    for (const Var& result : binding.results) {
      const bool leaves = std::ranges::any_of(flow.users(result), [&](const Binding* user) {
        return user != nullptr ? user->origin != binding.origin
                               : std::ranges::count(model.body->results, result) > 0;
      });
      if (leaves) types += (types.empty() ? "" : ", ") + to_string(result.type());
    }
  });
  return nodes;
}

/// Follows values through the memory that they share, to tell which step's results another reads.
class StepFinder {
 public:
  StepFinder(const Function& lowered, vm::Outline& outline)
      : outline_(outline), lifetimes_(*lowered.body) {
    const Block& body = *lowered.body;
    for (const Var& param : body.params) {
      memory_[param] = {new_memory()};
      write(param, add({vm::Step::Kind::Input, param.name(), to_string(param.type())}));
    }
    walk(body, -1, Cond(true));
    now_ = INT64_MAX;
    for (size_t i = 0; i < body.results.size(); ++i) {
      const Var& result = body.results[i];
      add({vm::Step::Kind::Output, lowered.result_names[i], to_string(result.type()), "", -1,
           reads({result})});
    }
    place_buffers_in_time();
  }

 private:
  using Memories = std::set<size_t>;
  struct Span {
    int64_t begin;
    int64_t last_use;
  };

  size_t new_memory() {
    writers_.emplace_back();
    return writers_.size() - 1;
  }

  int32_t add(vm::Step step) {
    outline_.steps.push_back(std::move(step));
    times_.push_back(now_);
    return static_cast<int32_t>(outline_.steps.size()) - 1;
  }

  void write(const Var& value, int32_t step) {
    for (const size_t memory : memory_[value]) writers_[memory].insert(step);
  }

  std::vector<vm::StepInput> reads(const Vars& values) {
    std::map<int32_t, std::string> types;
    for (const Var& value : values) {
      for (const size_t memory : memory_[value]) {
        for (const int32_t step : writers_[memory])
          types.try_emplace(step, to_string(value.type()));
      }
    }
    std::vector<vm::StepInput> inputs;
    for (const auto& [step, type] : types) inputs.push_back({step, type});
    return inputs;
  }

  void share(const Var& value, const Var& with) {
    const Memories more = memory_[with];
    memory_[value].insert(more.begin(), more.end());
  }

  void walk(const Block& block, int32_t parent, const Cond& reached) {
    for (const Binding& binding : block.bindings) {
      now_ = lifetimes_.site(binding).begin;
      if (!binding.blocks.empty()) {
        visit_blocks(binding, parent, reached);
      } else if (binding.op.effect() == Effect::Mutates && binding.results.empty()) {
        visit_work(binding, parent);
      } else {
        visit_values(binding, reached);
      }
    }
  }

  void visit_blocks(const Binding& binding, int32_t parent, const Cond& reached) {
    const auto* branch = binding.op.as<ops::If>();
    const auto* loop = binding.op.as<ops::Loop>();
    for (size_t arm = 0; arm < binding.blocks.size(); ++arm) {
      const Block& block = *binding.blocks[arm];
      std::string name = "function";
      Cond condition;
      if (branch != nullptr) {
        condition = arm == 0 ? branch->condition : !branch->condition;
        name = "if " + condition.to_string();
      } else if (loop != nullptr) {
        name = loop->conditional ? "while loop" : fmt::format("loop of {}", loop->trips);
      }
      for (size_t i = 0; i < binding.args.size(); ++i) {
        share(block.params[i], binding.args[i]);
        share(binding.results[i], binding.args[i]);
      }
      // A branch that data decides has its room either way.
      const bool is_known = std::ranges::none_of(condition.symbols(), is_reserved_name);
      if (!block.bindings.empty()) now_ = lifetimes_.site(block.bindings[0]).begin;
      walk(block, add({vm::Step::Kind::Block, name, "", binding.origin, parent}),
           is_known ? reached && condition : reached);
      for (size_t i = 0; i < block.results.size(); ++i)
        share(binding.results[std::min(i, binding.results.size() - 1)], block.results[i]);
    }
  }

  void visit_work(const Binding& binding, int32_t parent) {
    vm::Step step{vm::Step::Kind::Work, std::string(binding.op.name()), "", binding.origin, parent};
    Vars inputs = binding.args;
    size_t outputs = 1;
    if (const auto* launch = binding.op.as<ops::Launch>()) {
      step.name = launch->kernel->name;
      step.detail = launch->kernel->schedule;
      outputs = launch->kernel->count(loops::Buffer::Role::Output);
    } else if (const auto* call = binding.op.as<ops::LaunchLibrary>()) {
      step.name = call->function;
      step.detail = call->library;
      outputs = call->values.size();
    } else if (const auto* host = binding.op.as<ops::RunBuiltin>()) {
      outputs = static_cast<Builtin>(host->builtin) == Builtin::SuppressBoxes ? 2 : 1;
    } else {
      std::ranges::reverse(inputs);  // a Copy has its destination first
    }
    outputs = std::min(outputs, inputs.size());
    const Vars written(inputs.end() - outputs, inputs.end());
    inputs.resize(inputs.size() - outputs);
    step.inputs = reads(inputs);
    const int32_t number = add(std::move(step));
    for (const Var& output : written) {
      // Where it overwrites its input, later steps no longer see that.
      for (const Var& input : inputs) {
        if (memory_[input].size() == 1 && memory_[input] == memory_[output])
          writers_[*memory_[input].begin()].clear();
      }
    }
    for (const Var& output : written) write(output, number);
  }

  void visit_values(const Binding& binding, const Cond& reached) {
    if (const auto* room = binding.op.as<ops::RoomFor>()) {
      vm::Formula& formula = outline_.maxima.emplace_back(vm::Formula{binding.binds[0].name()});
      for (const Dim& size : room->sizes) formula.choices.push_back(with_wholes(size).to_string());
    } else if (const auto* arena = binding.op.as<ops::Arena>()) {
      slots_[binding.results[0]] = static_cast<int32_t>(arena->slot);
    } else if (binding.op.is<ops::Allocate>()) {
      memory_[binding.results[0]] = {new_memory()};
    } else if (binding.op.is<ops::View>() && slots_.contains(binding.args[0])) {
      const Var& buffer = binding.results[0];
      memory_[buffer] = {new_memory()};
      outline_.buffers.push_back(
          {buffer.tensor().to_string(), slots_.at(binding.args[0]),
           with_wholes(binding.op.as<ops::View>()->byte_offset).to_string(),
           with_wholes(select(reached, buffer.tensor().bytes(), 0)).to_string()});
      spans_.push_back({now_, lifetimes_.last_use(buffer)});
    } else {
      for (const Var& result : binding.results) {
        for (const Var& arg : binding.args) share(result, arg);
      }
    }
  }

  void place_buffers_in_time() {
    const int64_t last = std::ssize(times_) - 1;
    for (size_t i = 0; i < spans_.size(); ++i) {
      const int64_t first = std::min<int64_t>(
          std::ranges::lower_bound(times_, spans_[i].begin) - times_.begin(), last);
      const int64_t end = std::ranges::upper_bound(times_, spans_[i].last_use) - times_.begin();
      outline_.buffers[i].first_step = static_cast<int32_t>(first);
      outline_.buffers[i].last_step = static_cast<int32_t>(std::max(first, end - 1));
    }
  }

  vm::Outline& outline_;
  Lifetimes lifetimes_;
  /// As Lifetimes counts: now, at each step, and for each buffer.
  int64_t now_ = -1;
  std::vector<int64_t> times_;
  std::vector<Span> spans_;
  /// The allocations that each value may lie in, and the steps that have written to each of those.
  std::unordered_map<Var, Memories> memory_;
  std::vector<std::set<int32_t>> writers_;
  std::unordered_map<Var, int32_t> slots_;
};

}  // namespace

vm::Outline outline_of(const Function& model, const Function& lowered) {
  vm::Outline outline{.nodes = nodes_of(model)};
  const StepFinder finder(lowered, outline);
  if (const std::optional<loops::Cost> cost = cost_of(lowered))
    outline.cost = {cost->operations.to_string(), cost->bytes.to_string()};
  return outline;
}

}  // namespace supple
