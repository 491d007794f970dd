#include "python/ir/context.h"

#include <nanobind/stl/shared_ptr.h>

#include <algorithm>

namespace nb = nanobind;

namespace supple::python {

Context::Use::Use(ContextRef context)
    : context_(std::move(context)), builder_(context_->builder_.lock()) {
  if (context_->is_finished()) {
    fail(
        "the value belongs to a finished function, which can only be read\n"
        "note: ir.rewrite makes a changed copy, and BlockBuilder.inline builds on one");
  }
  if (!builder_ && context_->is_lent_)
    fail("the builder is gone: the trace, pass or converter that had it has ended");
  if (!builder_)
    fail("the value's builder is gone: keep the BlockBuilder while you use its values");
  if (context_->uses_ > 0 && context_->user_ != std::this_thread::get_id())
    fail("another thread is using the builder");
  context_->user_ = std::this_thread::get_id();
  ++context_->uses_;
}

nb::object Context::Use::whole_or_not(const std::function<nb::object()>& action) const {
  nb::object result;
  std::exception_ptr raised;
  try {
    builder_->transaction([&] {
      try {
        result = action();
      } catch (const nb::python_error&) {
        raised = std::current_exception();
        throw Error("undone");
      }
    });
  } catch (const Error&) {
    if (!raised) throw;
    std::rethrow_exception(raised);
  }
  return result;
}

Context::Loan::Loan(BlockBuilder& builder)
    : lent_(&builder, [](BlockBuilder* /*not owned*/) {}),
      use_(std::make_shared<Context>(lent_, true)) {}

ContextRef& Context::Call::innermost() {
  thread_local ContextRef context;
  return context;
}

nb::object Context::wrap(const Var& value) {
  std::shared_ptr<Handle> handle = handles_[value].lock();
  if (!handle) handles_[value] = handle = std::make_shared<Handle>(shared_from_this(), value);
  return nb::cast(handle);
}

nb::tuple Context::wrap(const Vars& values) {
  nb::list list;
  for (const Var& value : values) list.append(wrap(value));
  return nb::tuple(list);
}

Type Context::type_of(const Var& value) {
  if (builder_.expired()) return value.type();
  const Use builder(shared_from_this());
  Substitution named;
  for (const Dim& name : names_) {
    try {
      const Dim size = builder->resolve(name);
      if (size.is_symbol() && is_reserved_name(size.name())) named.emplace(size.name(), name);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the name's block has ended
    }
  }
  return map_own_dims(value.type(), [&](const Dim& size) {
    return builder->facts().simplify(size).substitute(named);
  });
}

void Context::note_names(const Shape& pattern) {
  for (const Dim& size : pattern) {
    if (size.is_symbol() && !is_reserved_name(size.name()) && std::ranges::count(names_, size) == 0)
      names_.push_back(size);
  }
}

const Binding* Context::producer(const Var& value) {
  return is_finished() ? dataflow().producer(value) : Use(shared_from_this())->producer(value);
}

ContextRef Context::context_of_users() {
  if (is_finished()) return shared_from_this();
  if (!original_) fail("a value's users are known only in a finished function, or in a rewrite");
  return original_;
}

std::vector<const Binding*> Context::users(const Var& value) {
  if (is_finished()) return dataflow().users(value);
  const ContextRef original = context_of_users();
  std::vector<const Binding*> all;
  for (const Var& old : originals_[value])
    std::ranges::copy(original->users(old), std::back_inserter(all));
  return all;
}

void Context::note_original(const Var& value, const Var& old) {
  Vars& known = originals_[value];
  if (std::ranges::count(known, old) == 0) known.push_back(old);
}

int64_t Context::source_of(const Var& value) {
  const auto [entry, is_new] = source_numbers_.emplace(value, sources_.size());
  if (is_new) sources_.push_back(value);
  return entry->second;
}

const Dataflow& Context::dataflow() {
  if (!dataflow_) dataflow_.emplace(*function().body);
  return *dataflow_;
}

}  // namespace supple::python
