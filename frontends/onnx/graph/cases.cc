// How GraphConverter converts nodes once for each case of a condition, and joins the cases again.

#include <algorithm>
#include <cstring>
#include <unordered_set>

#include "arith/measures.h"
#include "frontends/onnx/graph/graph.h"
#include "frontends/onnx/model/normalize.h"
#include "ir/ops/core.h"

namespace supple::onnx {
namespace {

constexpr int most_open_ranks = 6;

/// A value as one case left it.
struct Outcome {
  Var var;
  std::optional<Shape> contents;
  std::optional<Tensor> constant;
};

/// Whether one type can stand for both. Unless it is the model's last word, it must also keep what
/// later ranks may depend on: the length of a known list, and the rank of a sequence's elements.
bool can_join(const Outcome& a, const Outcome& b, bool is_last) {
  if (a.var.is_tensor() != b.var.is_tensor()) return false;
  if (a.var.is_tensor()) {
    return a.var.tensor().rank() == b.var.tensor().rank() &&
           (is_last || !a.contents || !b.contents || a.contents->size() == b.contents->size());
  }
  const auto& x = std::get<ArrayType>(a.var.type());
  const auto& y = std::get<ArrayType>(b.var.type());
  return x.form == y.form && (is_last || !x.element || !y.element || x.any_rank || y.any_rank ||
                              x.element->rank() == y.element->rank());
}

bool same_tensor(const Tensor& a, const Tensor& b) {
  return type_of(a) == type_of(b) &&
         (a.size() == 0 || std::memcmp(a.data(), b.data(), a.size() * size_of(a.dtype())) == 0);
}

/// The joined value, in a form that keeps what both cases knew of it.
Var keep_known(BlockBuilder& builder, const Cond& condition, const Outcome& a, const Outcome& b,
               const Var& joined) {
  if (a.var == b.var) return a.var;
  if (a.constant && b.constant && same_tensor(*a.constant, *b.constant)) {
    return builder.constant(*a.constant);
  }
  if (!a.contents || !b.contents || a.var.type() != b.var.type()) return joined;
  const auto shape = static_shape(a.var.tensor().shape);
  if (!shape) return joined;
  Shape values;
  for (size_t i = 0; i < a.contents->size(); ++i) {
    const Dim& x = (*a.contents)[i];
    const Dim& y = (*b.contents)[i];
    if (builder.facts().proves(!condition || eq(x, y))) {
      values.push_back(y);
    } else {
      values.push_back(builder.facts().proves(condition || eq(x, y)) ? x : select(condition, x, y));
    }
  }
  // A formula computes both cases, and the one that is not taken must not fail the call.
  if (std::ranges::any_of(values, arith::overflows_easily) && a.contents != b.contents)
    return joined;
  try {
    return builder.emit(ops::ShapeValue{values, *shape, a.var.tensor().dtype});
  } catch (const Error&) {
    // It uses a symbol that has a value only within its case.
    return joined;
  }
}

}  // namespace

/// If nothing is set, the cases were joined.
struct GraphConverter::Attempt {
  std::optional<OpenRank> open;
  /// The answer under which the nodes can't be typed, and why.
  std::optional<bool> impossible;
  std::string error;
};

Dim GraphConverter::read_integer(const Var& value) {
  if (!integers_.contains(value)) integers_[value] = builder().read_integer(value);
  return builder().facts().simplify(integers_[value]);
}

Cond GraphConverter::read_condition(const Var& value) {
  if (value.tensor().dtype != DType::Bool)
    fail("a condition must be a bool, not {}", value.tensor());
  return ne(read_integer(value), 0);
}

bool GraphConverter::decide(const Cond& condition, const std::string& or_require) {
  const Cond simple = builder().facts().simplify(condition);
  // The solver may give up even on what it was told, so look there first.
  for (const Cond& answer : answers_) {
    const Cond known = builder().facts().simplify(answer);
    if (!known.constant() && (known == simple || known == !simple)) return known == simple;
  }
  const Answer answer = builder().facts().decide(simple);
  if (answer != Answer::Unknown) return answer == Answer::Yes;
  question_ = Question{simple, or_require};
  fail("it depends on whether {}", simple);
}

std::optional<GraphConverter::OpenRank> GraphConverter::split(const Question& question,
                                                              size_t rest) {
  const Cond& condition = question.condition;
  // Doubling keeps the work on attempts that fail in proportion to that on the last.
  for (size_t count = 1;; count *= 2) {
    const size_t end = pending_.size() - std::min(count, pending_.size() - rest);
    if (count > 1 && open_ranks_ == most_open_ranks) {
      refuse(fmt::format("{}: ranks depend on more than {} conditions at once",
                         describe(*pending_.back()), most_open_ranks));
    }
    Attempt attempt = try_cases(condition, end);
    if (attempt.open && attempt.open->asked_at + count / 2 < pending_.size()) {
      // The attempt ran into the cases of a later question. These may have ended before that one.
      Attempt shorter = try_cases(condition, attempt.open->asked_at);
      if (!shorter.open) attempt = std::move(shorter);
    }
    if (attempt.impossible) {
      const Cond needed = *attempt.impossible ? !condition : condition;
      require(needed,
              fmt::format("the model works only if {}; otherwise, {}", needed, attempt.error));
      return std::nullopt;
    }
    if (!attempt.open) return std::nullopt;
    if (end > rest) continue;
    if (rest > 0 || question.or_require.empty()) {
      return OpenRank{attempt.open->name, attempt.open->condition, pending_.size()};
    }
    require(condition, question.or_require);
    return std::nullopt;
  }
}

GraphConverter::Attempt GraphConverter::try_cases(const Cond& condition, size_t rest) {
  const std::vector<std::string> names = live_names(rest);
  Attempt attempt;
  std::vector<std::vector<Outcome>> cases;
  const auto convert_case = [&](bool answer) {
    GraphConverter copy = *this;
    copy.answers_.push_back(answer ? condition : !condition);
    if (pending_.size() > rest + 1) ++copy.open_ranks_;
    try {
      attempt.open = copy.run(rest);
    } catch (const Error& error) {
      if (!shared_->refused) attempt = {.impossible = answer, .error = error.what()};
      throw;
    }
    Vars results;
    std::vector<Outcome>& outcomes = cases.emplace_back();
    for (size_t i = 0; i < names.size() && !attempt.open; ++i) {
      const Var& value = results.emplace_back(copy.value_named(names[i]));
      outcomes.push_back({value, builder().contents(value), builder().constant_value(value)});
      if (!can_join(cases[0][i], outcomes[i], rest == 0))
        attempt.open = {names[i], condition, pending_.size()};
    }
    // An Error makes the builder drop both branches.
    if (attempt.open) fail("a rank is open");
    return results;
  };

  const std::string origin = describe(*pending_.back());
  builder().set_origin(origin);
  Vars joined;
  try {
    joined = builder().if_else(
        condition, [&] { return convert_case(true); }, [&] { return convert_case(false); });
  } catch (const Error& error) {
    if (attempt.open || attempt.impossible) return attempt;
    if (shared_->refused) throw;
    fail("{}: {}", origin, error.what());
  }
  for (size_t i = 0; i < names.size(); ++i) {
    values_[names[i]] =
        keep_known(builder(), condition, cases.front()[i], cases.back()[i], joined[i]);
  }
  pending_.resize(rest);
  return attempt;
}

/// What the pending nodes before the last `rest` define, and is needed after them.
std::vector<std::string> GraphConverter::live_names(size_t rest) const {
  std::unordered_set<std::string> used;
  for (const Declaration& output : graph_->outputs) used.insert(output.name);
  for (size_t i = 0; i < rest; ++i) {
    for (std::string& name : names_used_by(*pending_[i])) used.insert(std::move(name));
  }
  std::vector<std::string> names;
  for (size_t i = pending_.size(); i-- > rest;) {
    for (const std::string& name : pending_[i]->outputs) {
      if (used.contains(name)) names.push_back(name);
    }
  }
  return names;
}

void GraphConverter::require(const Cond& condition, const std::string& message) {
  builder().set_origin(describe(*pending_.back()));
  builder().check(condition, escape_braces(message));
  answers_.push_back(condition);
}

}  // namespace supple::onnx
