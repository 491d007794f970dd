#pragma once

#include <any>
#include <concepts>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "ir/module.h"
#include "support/target.h"
#include "transforms/remarks.h"
#include "transforms/size_hints.h"

namespace supple {

struct CompileOptions;

/// What a pass may know of the compile that it is part of.
struct PassContext {
  const CompileOptions& options;
  const Target& target;
  /// Takes the reason whenever the pass declines a node, for `--explain`.
  Remarks remarks;
  /// Guesses at the symbols, for decisions that bear only on speed.
  SizeHints hints;
  /// If there are several functions: all of them. They take each pass in turn before the next.
  const Module* module = nullptr;
  /// And what the pass keeps from one of them to the next.
  std::any* memo = nullptr;
};

/// A step from one function to another with the same signature and results.
struct Pass {
  using Run = std::function<Function(const Function&, const PassContext&)>;

  Pass(std::string name, Run run, std::string summary = {})
      : name(std::move(name)), run(std::move(run)), summary(std::move(summary)) {}
  /// For a pass that needs no context.
  template <std::invocable<const Function&> Plain>
  Pass(std::string name, Plain plain, std::string summary = {})
      : Pass(
            std::move(name),
            [plain = std::move(plain)](const Function& function, const PassContext& /*context*/) {
              return plain(function);
            },
            std::move(summary)) {}

  std::string name;
  Run run;
  std::string summary;
  /// Without it there would be no code, or the options would not be met. It can be replaced, but
  /// not removed.
  bool required = false;
  /// It changes the results on purpose, so `verify_each` compares later passes with what it gives.
  bool changes_results = false;
  /// If this is given, the pass runs only where it holds.
  std::function<bool(const PassContext&)> applies;
};

/// Passes, in order. One may occur several times. A name that none has throws Error.
class Pipeline {
 public:
  Pipeline() = default;
  explicit Pipeline(std::vector<Pass> passes) : passes_(std::move(passes)) {}
  /// What takes a model to kernels and planned memory, with the edits of `edit_standard_pipeline`.
  static Pipeline standard();

  const std::vector<Pass>& passes() const { return passes_; }

  // These four go by the first pass of that name.
  const Pass& operator[](const std::string& name) const;
  /// The passes up to that one, and itself.
  Pipeline until(const std::string& name) const;
  Pipeline& insert_before(const std::string& name, Pass pass);
  Pipeline& insert_after(const std::string& name, Pass pass);

  // These two act on every pass of that name.
  Pipeline& remove(const std::string& name);
  /// The new pass runs where the old one did, and is required if that was.
  Pipeline& replace(const std::string& name, const Pass& pass);

 private:
  std::vector<Pass>::const_iterator find(const std::string& name) const;

  std::vector<Pass> passes_;
};

/// Changes what `Pipeline::standard()` gives from now on, in the whole process. It is for plugins:
/// a program sets `CompileOptions::pipeline`.
void edit_standard_pipeline(const std::function<void(Pipeline&)>& edit);

}  // namespace supple
