#include "vm/state.h"

#include "vm/state/contents.h"

namespace supple {

using Claim = vm::StateContents::Claim;

State::State(std::unique_ptr<vm::StateContents> contents) : contents_(std::move(contents)) {}
State::State(State&&) noexcept = default;
State& State::operator=(State&&) noexcept = default;
State::~State() = default;

vm::StateContents& State::contents() const {
  if (!contents_) fail("the state has been moved from");
  return *contents_;
}

std::vector<std::string> State::names() const {
  std::vector<std::string> names;
  for (const vm::StateInfo& info : contents().program().state) names.push_back(info.port.name);
  return names;
}

Tensor State::read(const std::string& name) const { return Claim(contents())->read(name); }

State State::copy() const { return State(Claim(contents())->copy()); }

void State::reset() { Claim(contents())->reset(); }

int64_t State::length() const { return Claim(contents())->length(); }

void State::truncate(int64_t length) { Claim(contents())->truncate(length); }

void State::reorder(const std::vector<int64_t>& rows, std::optional<int64_t> axis) {
  Claim(contents())->reorder(rows, axis);
}

}  // namespace supple
