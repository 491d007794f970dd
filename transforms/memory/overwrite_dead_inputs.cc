// Runs a kernel in place: its output reuses the buffer of an input that nothing needs afterwards.
//
//   a = allocate(shape=[n])                a = allocate(shape=[n])
//   launch(x, a, kernel=f)                 launch(x, a, kernel=f)
//   b = allocate(shape=[n])          =>    b = view(a, shape=[n])
//   launch(a, b, kernel=relu)              launch(a, b, kernel=relu)
//
// It applies to the pairs that the launch lists as `overwritable`, where the kernel reads the input
// elementwise. Both must be temporaries of the same size in bytes, and the launch must be the
// input's last use and take it only once. It saves one buffer, and costs nothing at run time.

#include <algorithm>
#include <unordered_map>

#include "ir/ops/core.h"
#include "ir/ops/memory.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/memory/lifetimes.h"
#include "transforms/passes.h"

namespace supple {
namespace {

class OverwritePlanner {
 public:
  explicit OverwritePlanner(const Block& body) : flow_(body), lifetimes_(body) {
    for_each_binding(body, [&](const Binding& binding) {
      if (const auto* launch = binding.op.as<ops::Launch>()) plan(binding, launch->overwritable);
    });
  }

  /// The allocation whose memory `allocation` takes over, if any.
  Var donor_of(const Binding& allocation) const {
    const auto found = donors_.find(&allocation);
    return found != donors_.end() ? found->second : Var();
  }

 private:
  void plan(const Binding& launch, const std::vector<int64_t>& pairs) {
    const int64_t step = lifetimes_.site(launch).begin;
    Vars taken;
    for (size_t i = 0; i < pairs.size(); i += 2) {
      const Var& input = launch.args[pairs[i]];
      const Var& output = launch.args[pairs[i + 1]];
      const Var memory = root_of(input);
      const auto passes = [&](const Var& arg) { return root_of(arg) == memory; };
      if (is_temporary(memory) && is_temporary(output) && lifetimes_.last_use(memory) == step &&
          is_on_host(memory) == is_on_host(output) &&
          memory.tensor().bytes() == output.tensor().bytes() && is_only_viewed(memory) &&
          is_made_for(output, launch) && std::ranges::count_if(launch.args, passes) == 1 &&
          std::ranges::count(taken, memory) == 0 &&
          donors_.emplace(flow_.producer(output), memory).second) {
        taken.push_back(memory);
      }
    }
  }

  Var root_of(Var value) const {
    for (const Binding* made = flow_.producer(value); made != nullptr && made->op.is<ops::View>();
         made = flow_.producer(value)) {
      value = made->args[0];
    }
    return value;
  }

  bool is_temporary(const Var& value) const {
    const Binding* made = flow_.producer(value);
    const auto* allocation = made != nullptr ? made->op.as<ops::Allocate>() : nullptr;
    return allocation != nullptr && allocation->output < 0;
  }

  bool is_on_host(const Var& temporary) const {
    return flow_.producer(temporary)->op.as<ops::Allocate>()->on_host;
  }

  /// Whether `launch` first uses `output`, and only allocations and checks come between the two.
  bool is_made_for(const Var& output, const Binding& launch) const {
    const Site& made = lifetimes_.site(*flow_.producer(output));
    const Site& filled = lifetimes_.site(launch);
    return flow_.users(output)[0] == &launch && made.parent == filled.parent &&
           std::all_of(made.binding, &launch, [](const Binding& between) {
             return between.op.is<ops::Allocate>() || between.op.is<ops::Check>();
           });
  }

  /// Whether only views alias `value`, so that `root_of` finds all its aliases.
  bool is_only_viewed(const Var& value) const {
    return std::ranges::all_of(flow_.users(value), [&](const Binding* user) {
      if (user == nullptr || lifetimes_.site(*user).is_in_lambda()) return false;
      if (user->op.is<ops::View>()) return is_only_viewed(user->results[0]);
      return user->results.empty() && user->blocks.empty();
    });
  }

  Dataflow flow_;
  Lifetimes lifetimes_;
  std::unordered_map<const Binding*, Var> donors_;
};

}  // namespace

Function overwrite_dead_inputs(const Function& function) {
  const OverwritePlanner plan(*function.body);
  return rewrite(function, [&](Rewriter& rewriter, const Call& call) -> Replacement {
    const Var donor = plan.donor_of(call.original);
    if (!donor) return unchanged;
    const ops::Allocate& allocation = *call.op.as<ops::Allocate>();
    return rewriter.builder().emit_all(ops::View{allocation.dtype, allocation.shape},
                                       {rewriter.map(donor)});
  });
}

}  // namespace supple
