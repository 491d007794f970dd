// Inserts the transfers between the GPU and the host. Reading a symbol and the built-in primitives,
// such as suppressing boxes, run on the host, and all else on the device.
//
//   c = compute(x, ...)              c = compute(x, ...)
//   $k = read_integer(c)      =>     h = to_host(c)
//                                    $k = read_integer(h)
//
// Results of host code go back through `to_device`. Fetching a result waits for the device, so a
// compute that host code needs runs on the host too, if its tensors have at most 1024 elements and
// come only from inputs, constants and other host results.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/ops/core.h"
#include "ir/ops/device.h"
#include "ir/ops/ordered.h"
#include "ir/rewriter.h"
#include "lowering/passes.h"
#include "transforms/analysis/access.h"
#include "transforms/dataflow.h"

namespace supple {
namespace {

/// The host does this much sooner than the device would answer.
constexpr int64_t most_host_elements = 1024;

bool is_small(const Var& value) {
  return element_count(value.tensor().shape).constant().value_or(INT64_MAX) <= most_host_elements;
}

bool is_host_code(const Op& op) { return op.is<ops::ReadInteger>() || ops::is_builtin(op); }

/// The Computes whose results host code needs, and which the host can work out without the device.
std::unordered_set<const Binding*> find_host_computes(const Block& body) {
  std::unordered_set<Var> at_hand(body.params.begin(), body.params.end());
  std::vector<const Binding*> able;
  std::unordered_set<Var> wanted;
  for_each_binding(body, [&](const Binding& binding) {
    if (is_host_code(binding.op)) wanted.insert(binding.args.begin(), binding.args.end());
    const bool is_able =
        binding.op.is<ops::Compute>() && std::ranges::all_of(binding.results, is_small) &&
        std::ranges::all_of(binding.args,
                            [&](const Var& arg) { return at_hand.contains(arg) && is_small(arg); });
    if (is_able) able.push_back(&binding);
    if (is_able || is_host_code(binding.op) || binding.op.is<ops::Constant>()) {
      at_hand.insert(binding.results.begin(), binding.results.end());
    }
  });

  std::unordered_set<const Binding*> chosen;
  for (auto each = able.rbegin(); each != able.rend(); ++each) {
    const Binding& binding = **each;
    if (std::ranges::none_of(binding.results, [&](const Var& v) { return wanted.contains(v); }))
      continue;
    chosen.insert(&binding);
    wanted.insert(binding.args.begin(), binding.args.end());
  }
  return chosen;
}

/// Whatever the host makes is also made on the device, or sent there. Dead-code elimination then
/// drops what the device doesn't need.
class Placer {
 public:
  explicit Placer(const Block& body) : host_computes_(find_host_computes(body)) {}

  Replacement operator()(Rewriter& rewriter, const Call& call) {
    BlockBuilder& b = rewriter.builder();
    if (host_computes_.contains(&call.original)) {
      ops::Compute compute = *call.op.as<ops::Compute>();
      compute.on_host = true;
      note_on_host(call, b.emit_all(compute, on_host(b, call)));
    }
    if (!is_host_code(call.op)) return unchanged;
    Vars results = rewriter.copy({call.original, call.op, on_host(b, call)});
    note_on_host(call, results);
    for (Var& result : results) result = b.emit(ops::ToDevice{}, result);
    return results;
  }

 private:
  Vars on_host(BlockBuilder& b, const Call& call) const {
    Vars args;
    for (size_t i = 0; i < call.args.size(); ++i) {
      const auto found = made_on_host_.find(call.original.args[i]);
      args.push_back(found != made_on_host_.end() ? found->second
                                                  : b.emit(ops::ToHost{}, call.args[i]));
    }
    return args;
  }

  void note_on_host(const Call& call, const Vars& results) {
    for (size_t i = 0; i < results.size(); ++i)
      made_on_host_[call.original.results[i]] = results[i];
  }

  std::unordered_set<const Binding*> host_computes_;
  /// By old value.
  std::unordered_map<Var, Var> made_on_host_;
};

}  // namespace

Function place_on_devices(const Function& function) {
  Placer placer(*function.body);
  return rewrite(function, std::ref(placer));
}

}  // namespace supple
