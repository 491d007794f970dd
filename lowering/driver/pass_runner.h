#pragma once

#include <optional>
#include <vector>

#include "lowering/compile.h"
#include "transforms/checking/pass_checker.h"

namespace supple {

/// Runs `step`, and tells `after_pass` of it and of what `current` then is.
void run_timed(const CompileOptions& options, const std::string& name, const Function& current,
               const std::function<void()>& step);

/// Takes one function through passes, one at a time. It times, checks and reports each, as the
/// options ask.
class PassRunner {
 public:
  /// `function` is updated in place. It and what `context` refers to outlive the runner.
  PassRunner(Function& function, std::vector<Pass> passes, PassContext context);

  bool is_done() const { return next_ == passes_.size(); }
  /// `memo` is for `PassContext::memo`.
  void run_next(std::any* memo = nullptr);

 private:
  Function& current_;
  std::vector<Pass> passes_;
  PassContext context_;
  size_t next_ = 0;
  std::optional<PassChecker> checker_;
};

}  // namespace supple
