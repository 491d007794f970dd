// Tries each possible mask on a step of the padding proof that fails without one.
//
//   sum over k of h[k] * cast(m[k])     has more terms in the padded run
//   if m is 1 and then 0                they are all 0, so m is a mask

#include "transforms/padding/mask_search.h"

namespace supple {

bool MaskSearch::holds(const std::function<bool(RunValues&)>& step, const ValueScope& padded) {
  const auto attempt = [&] {
    RunValues values(size_, assumed_);
    return step(values);
  };
  if (attempt()) return true;
  for (const Mask& mask : possible_) {
    const auto defined = defined_.find(mask.value);
    if (defined == defined_.end()) continue;
    const Counterpart& tensor = *defined->second;
    // Calls read the masks at the full length, so they must be the same at any other.
    if (assumed_.contains(&tensor) || !tensor.change.empty() || tensor.rests_on_masks) continue;
    assumed_[&tensor] = &mask;
    const bool helps = attempt();
    assumed_.erase(&tensor);
    if (!helps || is_decided(mask, tensor, padded)) continue;
    assumed_[&tensor] = &mask;
    found_.push_back(mask);
    return true;
  }
  return false;
}

/// Whether its value in the padding is known already. No call could then meet another assumption.
bool MaskSearch::is_decided(const Mask& mask, const Counterpart& tensor, ValueScope scope) const {
  if (mask.kind == Mask::Kind::Lengths) return false;
  const Index index = map_dims(tensor.shape, [&](const Dim& extent) {
    if (extent == 1) return Dim(0);
    Dim position = symbol(extent == size_ ? "_masked" : "_row");
    scope.facts.declare_index(position, extent.substitute(scope.symbols));
    if (extent == size_) scope.facts.assume(ge(position, size_));
    return position;
  });
  return RunValues(size_, assumed_)
      .of_element(tensor, mask.value.tensor().dtype, index, scope)
      .is_constant();
}

}  // namespace supple
