#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <optional>
#include <thread>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ir/block_builder.h"
#include "transforms/dataflow.h"

namespace supple::python {

class Context;
using ContextRef = std::shared_ptr<Context>;

/// Python's `Value`.
struct Handle {
  ContextRef context;
  Var var;
};

/// Where values live: in a builder, or in a finished function. Python may keep a value for ever, so
/// this outlives the builder, and knows when that is gone.
class Context : public std::enable_shared_from_this<Context> {
 public:
  /// Access to the builder. It keeps the builder alive and other threads out, since Python code may
  /// run meanwhile. Throws Error if there is no builder.
  class Use {
   public:
    explicit Use(ContextRef context);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { --context_->uses_; }

    const ContextRef& context() const { return context_; }
    BlockBuilder& operator*() const { return *builder_; }
    BlockBuilder* operator->() const { return builder_.get(); }
    /// Runs `action`. If that fails, its checks must not stay, so all that it emitted is undone.
    nanobind::object whole_or_not(const std::function<nanobind::object()>& action) const;

   private:
    ContextRef context_;
    std::shared_ptr<BlockBuilder> builder_;
  };

  /// Lends Python a builder that C++ owns, as a pass or a trace does. Its values expire with this.
  class Loan {
   public:
    explicit Loan(BlockBuilder& builder);
    const Use& use() const { return use_; }

   private:
    std::shared_ptr<BlockBuilder> lent_;
    Use use_;
  };

  /// While it lives, a formula of parameters alone, such as `1 + weight`, is built in that context.
  class Call {
   public:
    explicit Call(ContextRef context) : outer_(std::exchange(innermost(), std::move(context))) {}
    Call(const Call&) = delete;
    Call& operator=(const Call&) = delete;
    ~Call() { innermost() = std::move(outer_); }

    /// That of this thread's innermost call of a module. Null outside any.
    static ContextRef current() { return innermost(); }

   private:
    static ContextRef& innermost();

    ContextRef outer_;
  };

  Context(const std::shared_ptr<BlockBuilder>& builder, bool is_lent)
      : builder_(builder), is_lent_(is_lent) {}
  explicit Context(Function function) : function_(std::move(function)) {}

  bool is_finished() const { return function_.has_value(); }
  /// Whether its graph is being examined, by a pass or otherwise, more than written.
  bool is_inspected() const { return is_finished() || original_ != nullptr; }
  bool is_lent() const { return is_lent_; }
  const Function& function() const { return function_.value(); }
  /// Null unless Python owns the builder.
  std::shared_ptr<BlockBuilder> owned_builder() const {
    return is_lent_ ? nullptr : builder_.lock();
  }

  /// The same object for the same value, so that `is` compares values.
  nanobind::object wrap(const Var& value);
  nanobind::tuple wrap(const Vars& values);

  /// As the user knows it: simplified, and with the names that they gave to sizes.
  Type type_of(const Var& value);
  /// Notes the symbols that may have become names for sizes.
  void note_names(const Shape& pattern);

  /// Null for a parameter. Valid until the builder is next used.
  const Binding* producer(const Var& value);
  /// The context of the bindings that `users` gives.
  ContextRef context_of_users();
  /// One for each use, and null for a use as a block's result.
  std::vector<const Binding*> users(const Var& value);
  /// In a rewrite: `value` has the users that `old` has in the finished function `original`.
  void note_original(const Var& value, const Var& old);
  void set_original(ContextRef original) { original_ = std::move(original); }

  /// The number by which an element's expression loads from `value`, and the reverse.
  int64_t source_of(const Var& value);
  const Var& source(int64_t number) const { return sources_.at(number); }
  /// How many calls of `compute` are asking for their element.
  int open_computes = 0;

 private:
  const Dataflow& dataflow();

  std::weak_ptr<BlockBuilder> builder_;
  bool is_lent_ = false;
  int uses_ = 0;
  std::thread::id user_;
  Shape names_;
  Vars sources_;
  std::unordered_map<Var, int64_t> source_numbers_;

  std::optional<Function> function_;
  std::optional<Dataflow> dataflow_;

  ContextRef original_;
  std::unordered_map<Var, Vars> originals_;
  std::unordered_map<Var, std::weak_ptr<Handle>> handles_;
};

/// Python's `BlockBuilder`.
struct BuilderHandle {
  ContextRef context;
  std::shared_ptr<BlockBuilder> owned;
};

/// Python's `Function`.
struct FunctionHandle {
  explicit FunctionHandle(Function function)
      : context(std::make_shared<Context>(std::move(function))) {}
  const Function& function() const { return context->function(); }

  ContextRef context;
};

}  // namespace supple::python
