#include "tests/random/maker.h"

#include <algorithm>
#include <cmath>

#include "tests/harness/harness.h"

namespace supple::testing {
namespace {

constexpr int64_t most_elements = 12'000;
constexpr size_t most_axes = 5;

/// SplitMix64's finalizer, over both.
uint64_t mix(uint64_t a, uint64_t b) {
  uint64_t x = a * 0x9e3779b97f4a7c15 + b + 1;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace

RandomProgram make_program(const Recipe& recipe) { return Maker(recipe).make(); }

Maker::Maker(const Recipe& recipe) : recipe_(recipe), scope_{.id = mix(recipe.seed, 0)} {
  // With a few kinds of step each, programs reach long chains that a mix of all would not.
  const auto learn = [&](std::span<const Step> family) {
    const int64_t odds = any_of({1, 2, 2, 4, 8});
    for (const Step step : family) {
      if (one_in(odds)) repertoire_.push_back(step);
    }
  };
  learn(tensor_steps());
  learn(control_steps());
  if (one_in(2)) learn(contraction_steps());  // which take LLVM most of the time
  if (one_in(3)) learn(narrow_steps());
  repertoire_.push_back(tensor_steps()[0]);
}

RandomProgram Maker::make() {
  add_parameters();
  grow(2 + below(one_in(8) ? 14 : 4));
  const auto last = std::ranges::find_if(scope_.entries.rbegin(), scope_.entries.rend(),
                                         [](const Entry& e) { return e.value.var.is_tensor(); });
  Vars results{last->value.var};
  for (int extra = 0; extra < 2; ++extra) {
    const uint64_t id = draw();
    const Var other = any().var;
    if (id % 3 != 0 && includes(id)) results.push_back(other);
  }
  return {b.finish(results), steps_};
}

void Maker::add_parameters() {
  Shape shape(any_of({1, 2, 2, 2, 3, 3, 3, 4, 4}));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool varies = axis == 0 ? !one_in(8) : axis == 1 ? one_in(4) : one_in(2);
    const Dim size = symbol(any_of({"n", "m", "k"}));
    const int64_t fixed = fixed_size();
    shape[axis] = varies ? size : axis < 2 || shape.size() < 4 ? fixed : 1 + fixed % 7;
  }
  if (one_in(3)) {
    const DType dtype = any_of({DType::I64, DType::I64, DType::I32, DType::U8, DType::Bool});
    offer(
        {b.parameter("ids", {dtype, Shape(shape.begin(), shape.begin() + 1 + below(shape.size()))}),
         true});
  }
  if (one_in(3)) {
    // Its size may equal the other's, be 1, or fail a check.
    Shape other = shape;
    other[below(other.size())] = symbol(any_of({"n", "m", "k"}));
    offer({b.parameter("y", f32(other)), true});
  }
  offer({b.parameter("x", f32(shape)), true});
}

uint64_t Maker::draw() { return mix(scope_.id, scope_.draws++); }

int64_t Maker::below(size_t limit) {
  if (limit == 0) give_up();
  return static_cast<int64_t>(draw() % limit);
}

bool Maker::includes(uint64_t id) {
  if (recipe_.left_out.contains(id)) return false;
  if (std::ranges::count(steps_, id) == 0) steps_.push_back(id);
  return true;
}

void Maker::grow(int64_t steps) {
  const uint64_t parent = draw();
  const Scope start = scope_;
  for (int64_t step = 0; step < steps; ++step) {
    scope_.id = mix(parent, step);
    scope_.time += 1;
    scope_.draws = scope_.offers = 0;
    if (includes(scope_.id)) take_step();
  }
  scope_.id = start.id;
  scope_.draws = start.draws;
  scope_.offers = start.offers;
}

void Maker::take_step() {
  for (int attempt = 0; attempt < 4; ++attempt) {
    const Step step = repertoire_[below(repertoire_.size())];
    const Scope before = scope_;
    try {
      b.transaction([&] { offer(step(*this)); });
      return;
    } catch (const Error&) {
      scope_ = before;
    }
  }
}

void Maker::offer(const Drawn& value) {
  if (value.var.is_tensor() && scope_.time > 0) expect_small(value.var);
  const bool exact = value.var.is_tensor() && (value.exact || !is_float(value.var.tensor().dtype));
  scope_.entries.push_back({{value.var, exact}, mix(~scope_.id, scope_.offers++), scope_.time});
}

void Maker::expect_small(const Var& value) const {
  const Shape shape = b.shape_of(value);
  if (shape.size() > most_axes) give_up();
  int64_t count = 1;
  for (const Dim& size : shape) {
    SymbolValues sizes;
    for (const std::string& name : size.symbols())
      sizes[name] = is_reserved_name(name) ? 3 * nominal_size : nominal_size;
    count *= std::max<int64_t>(size.evaluate(sizes), 1);
    if (count > most_elements) give_up();
  }
}

Vars Maker::nested(uint64_t key, const std::vector<Drawn>& given, const std::optional<Dim>& counter,
                   int64_t most_steps, const std::function<Vars()>& finish) {
  // After an Error, `take_step` restores the scope.
  const Scope outer = scope_;
  scope_.id = mix(outer.id ^ 0x5555, key);
  scope_.draws = scope_.offers = 0;
  ++scope_.depth;
  if (counter) scope_.counters.push_back(*counter);
  for (const Drawn& value : given) offer(value);
  grow(below(most_steps + 1));
  Vars results = finish();
  scope_ = outer;
  return results;
}

/// Each value bids by its own id, so one that is left out changes only the choices that it won.
std::optional<Drawn> Maker::choose(const std::function<bool(const Drawn&)>& test) {
  const uint64_t round = draw();
  const double haste = round % 4 == 0 ? 0.1 : 1.5;
  std::optional<Drawn> best;
  double highest = -INFINITY;
  for (const Entry& entry : scope_.entries) {
    if (!test(entry.value)) continue;
    const double uniform = (static_cast<double>(mix(round, entry.id) >> 12) + 0.5) * 0x1p-52;
    const double bid = haste * entry.time - std::log(-std::log(uniform));
    if (bid > highest) std::tie(highest, best) = std::pair(bid, entry.value);
  }
  return best;
}

Drawn Maker::pick(const Test& test) {
  const auto found =
      choose([&](const Drawn& x) { return x.var.is_tensor() && test(x, b.type_of(x.var)); });
  if (!found) give_up();
  return *found;
}

Drawn Maker::any() {
  return pick([](const Drawn&, const TensorType&) { return true; });
}

Drawn Maker::floats(int64_t least_rank) {
  return pick([&](const Drawn&, const TensorType& type) {
    return is_float(type.dtype) && type.rank() >= least_rank;
  });
}

Drawn Maker::like(const Drawn& x) {
  const TensorType wanted = b.type_of(x.var);
  const bool another = !one_in(4);
  return choose([&](const Drawn& y) {
           return y.var.is_tensor() && b.type_of(y.var) == wanted && !(another && y.var == x.var);
         })
      .value_or(x);
}

std::optional<Var> Maker::array() {
  const auto found =
      choose([](const Drawn& x) { return std::holds_alternative<ArrayType>(x.var.type()); });
  return found ? std::optional(found->var) : std::nullopt;
}

std::optional<Var> Maker::function() {
  const auto found =
      choose([](const Drawn& x) { return std::holds_alternative<FunctionType>(x.var.type()); });
  return found ? std::optional(found->var) : std::nullopt;
}

int64_t Maker::fixed_size() { return any_of({1, 2, 3, 4, 6, 8, 8, 16, 16, 17, 20, 32, 48}); }

Dim Maker::known_size() {
  const bool counts = !one_in(4);
  const Shape shape =
      b.shape_of(pick([](const Drawn&, const TensorType& t) { return t.rank() > 0; }).var);
  const Dim& size = shape[below(shape.size())];
  return counts && !scope_.counters.empty() ? scope_.counters.back() : size;
}

Var Maker::weights(DType dtype, const Shape& shape) {
  const uint64_t seed = draw();
  const auto sizes = static_shape(shape);
  const bool can_be_given =
      scope_.depth == 0 && std::ranges::all_of(shape, [](const Dim& size) {
        return size.constant() || (size.is_symbol() && !is_reserved_name(size.name()));
      });
  if (sizes && element_count(shape).constant() > 4 * most_elements) give_up();
  if (can_be_given && (!sizes || seed % 4 == 0))
    return b.parameter(fmt::format("w{:x}", seed >> 40), {dtype, shape});
  if (!sizes) give_up();
  return b.constant(random_tensor(dtype, *sizes, seed));
}

Var Maker::number(DType dtype, double value) {
  const Tensor scalar = Tensor::uninitialized(dtype, {});
  scalar.set_float(0, value);
  return b.constant(scalar);
}

}  // namespace supple::testing
