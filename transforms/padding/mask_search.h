#pragma once

#include <functional>
#include <unordered_map>
#include <vector>

#include "transforms/padding/run_values.h"

namespace supple {

/// Finds the masks among the possible ones. A tensor becomes one when a step of the padding proof
/// holds only if that tensor marks the padding.
class MaskSearch {
 public:
  MaskSearch(std::vector<Mask> possible, Dim size)
      : possible_(std::move(possible)), size_(std::move(size)) {}

  /// Lets later steps take `value` for a mask.
  void define(const Var& value, const Counterpart& tensor) { defined_[value] = &tensor; }
  /// Whether `step` holds with the masks so far, or with one more, which is then kept. `padded` is
  /// a scope of the padded run.
  bool holds(const std::function<bool(RunValues&)>& step, const ValueScope& padded);

  const AssumedMasks& assumed() const { return assumed_; }
  /// In the order in which they were needed.
  const std::vector<Mask>& found() const { return found_; }

 private:
  bool is_decided(const Mask& mask, const Counterpart& tensor, ValueScope scope) const;

  std::vector<Mask> possible_;
  Dim size_;
  std::unordered_map<Var, const Counterpart*> defined_;
  AssumedMasks assumed_;
  std::vector<Mask> found_;
};

}  // namespace supple
