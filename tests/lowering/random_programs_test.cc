// Seeded random programs whose values pass through branches, loops, arrays and closures, so that
// the memory passes meet every way in which one value can refer to another's memory.

#include <random>

#include "ir/ops.h"
#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

/// Every tensor in scope is f32[n, 8], so that any of them fits anywhere.
class ProgramMaker {
 public:
  explicit ProgramMaker(uint64_t seed) : random_(seed) {}

  Function make() {
    scope_.tensors.push_back(b_.parameter("x", f32({n_, width})));
    b_.parameter("steps", f32({m_}));
    scope_.arrays.push_back(b_.emit(ops::Append{}, b_.emit(ops::EmptyArray{}), product(tensor())));
    grow(4 + below(6));
    return b_.finish({scope_.tensors.back(), tensor(), element_of(pick(scope_.arrays))});
  }

 private:
  static constexpr int64_t width = 8;
  static constexpr int most_depth = 3;

  struct Scope {
    Vars tensors;
    Vars arrays;
    Vars functions;
    Shape counters;
    int depth = 0;
  };

  int64_t below(size_t limit) { return static_cast<int64_t>(random_() % limit); }
  /// Mostly recent ones, so that others die.
  Var pick(const Vars& among) { return among[among.size() - 1 - below(1 + below(among.size()))]; }
  Var tensor() { return pick(scope_.tensors); }

  Var product(const Var& x) {
    const Var weights = b_.constant(
        random_tensor(DType::F32, {b_.shape_of(x)[1].constant().value(), width}, random_()));
    return b_.emit(ops::Tanh{}, b_.emit(ops::MatMul{}, x, weights));
  }

  Var element_of(const Var& array) {
    const Dim length = std::get<ArrayType>(array.type()).length;
    return b_.emit(ops::ReadArray{below(2) == 0 ? length / 2 : length - 1}, array);
  }

  void grow(int64_t steps) {
    for (; steps > 0; --steps) {
      const Var made = make_value();
      (made.is_tensor()                                 ? scope_.tensors
       : std::holds_alternative<ArrayType>(made.type()) ? scope_.arrays
                                                        : scope_.functions)
          .push_back(made);
    }
  }

  Var make_value() {
    const Var x = tensor();
    switch (below(scope_.depth < most_depth ? 13 : 9)) {
      case 0: return product(x);
      case 1:
      case 2: return b_.emit(ops::Add{}, product(x), tensor());
      case 3:
        return product(b_.emit(ops::Concat{1}, product(x), b_.emit(ops::Softmax{1}, tensor())));
      case 4: {
        const Var both = product(b_.emit(ops::Concat{0}, product(x), tensor()));
        return b_.emit(ops::Slice{0, below(2) * n_, n_}, both);
      }
      case 5:
      case 6: return b_.emit(ops::Append{}, pick(scope_.arrays), x);
      case 7: return element_of(pick(scope_.arrays));
      case 8: return scope_.functions.empty() ? x : b_.invoke(pick(scope_.functions), {x})[0];
      case 9: return branch();
      case 10: return closure();
      default: return loop();
    }
  }

  /// Gives what `finish` picks from a nested scope, once that has grown.
  Vars nested(Scope inner, const std::function<Vars()>& finish) {
    const Scope outer = std::exchange(scope_, std::move(inner));
    ++scope_.depth;
    grow(below(5));
    Vars results = finish();
    scope_ = outer;
    return results;
  }

  Var branch() {
    const Dim counter = scope_.counters.empty() ? n_ : scope_.counters.back();
    const auto arm = [&] {
      return nested(scope_, [&] { return Vars{tensor(), pick(scope_.arrays)}; });
    };
    const Vars results = b_.if_else(eq(counter % 2, below(2)), arm, arm);
    scope_.arrays.push_back(results[1]);
    return results[0];
  }

  Var closure() {
    const std::vector<Type> types{f32({n_, width})};
    return b_.lambda(types, types, [&](const Var& /*self*/, const Vars& params) {
      Scope inner = scope_;
      inner.tensors.push_back(params[0]);
      return nested(inner, [&] { return Vars{tensor()}; });
    });
  }

  Var loop() {
    const Vars initial{tensor(), tensor(), pick(scope_.arrays)};
    const Dim trips = below(2) == 0 ? m_ + 1 : 3;
    // The body is built again whenever its types widen, and must come out the same.
    const std::mt19937_64 start = random_;
    const Vars results = b_.loop(trips, initial, [&](const Dim& index, const Vars& carried) {
      random_ = start;
      Scope inner = scope_;
      inner.tensors.insert(inner.tensors.end(), {carried[0], carried[1]});
      inner.arrays.push_back(carried[2]);
      inner.counters.push_back(index);
      return nested(inner, [&] { return Vars{tensor(), tensor(), pick(scope_.arrays), tensor()}; });
    });
    scope_.arrays.push_back(results[2]);
    scope_.tensors.push_back(b_.emit(ops::Take{0, trips / 2}, results[3]));
    return results[below(2)];
  }

  std::mt19937_64 random_;
  BlockBuilder b_;
  const Dim n_ = symbol("n");
  const Dim m_ = symbol("m");
  Scope scope_;
};

/// `--gtest_repeat` goes on to further seeds.
TEST(RandomPrograms, AgreeWithTheInterpreter) {
  static uint64_t seed = 0;
  for (const uint64_t end = seed + 40; seed < end; ++seed) {
    const Function function = ProgramMaker(seed).make();
    const Settings settings{{{"n", 0}, {"m", 1}}, {{"n", 3}, {"m", 0}}, {{"n", 4}, {"m", 3}}};
    EXPECT_TRUE(
        runs_right_on(seed % 4 == 0 ? runnable_targets().back() : "", function, settings, 1e-3))
        << "seed " << seed << "\n"
        << to_text(function, {.most_elements = 4});
  }
}

}  // namespace
}  // namespace supple::testing
