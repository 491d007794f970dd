#pragma once

#include <functional>
#include <initializer_list>
#include <optional>
#include <span>

#include "ir/block_builder.h"
#include "tests/random/recipe.h"

namespace supple::testing {

/// A tensor of a program.
struct Drawn {
  Var var;
  /// Every build gives the same bits, so that it is safe to compare, round or sort.
  bool exact = false;
};

/// Builds the program of a recipe. Steps draw their choices and operands from it.
class Maker {
 public:
  /// Gives its result, or calls `give_up`. A step that the builder refuses is dropped too.
  using Step = Drawn (*)(Maker&);
  using Test = std::function<bool(const Drawn&, const TensorType&)>;

  explicit Maker(const Recipe& recipe);
  RandomProgram make();

  BlockBuilder b;

  int64_t below(size_t limit);
  bool one_in(size_t odds) { return below(odds) == 0; }
  template <class T>
  T any_of(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  [[noreturn]] static void give_up() { fail("the step does not apply"); }

  /// A value in scope, mostly a recent one.
  Drawn pick(const Test& test);
  Drawn any();
  /// Of floats, with at least so many axes.
  Drawn floats(int64_t least_rank = 0);
  /// Of the type of `x`, which it may be.
  Drawn like(const Drawn& x);
  std::optional<Var> array();
  std::optional<Var> function();

  /// A fixed size that suits or just misses a vector.
  int64_t fixed_size();
  /// A size of some value in scope, or a loop's counter.
  Dim known_size();
  /// A constant, or a parameter where that can be.
  Var weights(DType dtype, const Shape& shape);
  Var number(DType dtype, double value);

  /// For later steps to pick. It may also be an array or a function.
  void offer(const Drawn& value);
  /// Takes up to `most_steps` in a scope that also has `given` and `counter`, and then gives what
  /// `finish` picks there. With one `key` it makes the same choices each time.
  Vars nested(uint64_t key, const std::vector<Drawn>& given, const std::optional<Dim>& counter,
              int64_t most_steps, const std::function<Vars()>& finish);
  int depth() const { return scope_.depth; }

 private:
  struct Entry {
    Drawn value;
    uint64_t id;
    double time;
  };
  struct Scope {
    std::vector<Entry> entries;
    Shape counters;
    int depth = 0;
    /// Of the step that is being taken.
    uint64_t id = 0;
    double time = 0;
    uint64_t draws = 0;
    uint64_t offers = 0;
  };

  uint64_t draw();
  void add_parameters();
  void grow(int64_t steps);
  void take_step();
  /// Whether the recipe has the step with this id.
  bool includes(uint64_t id);
  std::optional<Drawn> choose(const std::function<bool(const Drawn&)>& test);
  void expect_small(const Var& value) const;

  const Recipe& recipe_;
  std::vector<Step> repertoire_;
  std::vector<uint64_t> steps_;
  Scope scope_;
};

std::span<const Maker::Step> tensor_steps();
std::span<const Maker::Step> contraction_steps();
std::span<const Maker::Step> control_steps();
std::span<const Maker::Step> narrow_steps();

}  // namespace supple::testing
