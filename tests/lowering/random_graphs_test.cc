// Seeded random graphs, which meet combinations of layout, fusion and schedule that no one thought
// of.

#include <cstdlib>
#include <numeric>
#include <random>

#include "ir/ops.h"
#include "tests/lowering/compiled.h"

namespace supple::testing {
namespace {

class GraphMaker {
 public:
  explicit GraphMaker(uint64_t seed) : random_(seed) {}

  Function make() {
    Shape shape(2 + below(3));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      shape[axis] = axis == 1 || below(3) == 0 ? Dim(size()) : symbol(fmt::format("n{}", axis));
    }
    values_.push_back(b_.parameter("x", f32(shape)));
    for (int64_t steps = 4 + below(10); steps > 0; --steps) grow();
    return b_.finish({values_.back(), values_[below(values_.size())]});
  }

 private:
  int64_t below(size_t limit) { return static_cast<int64_t>(random_() % limit); }
  int64_t size() { return std::array{1, 2, 3, 6, 8, 16, 20}[below(7)]; }

  Var weights(const Shape& shape) {
    const Var value = below(4) == 0
                          ? b_.parameter(fmt::format("w{}", parameters_++), f32(shape))
                          : b_.constant(random_tensor(DType::F32, *static_shape(shape), random_()));
    return b_.emit(ops::Multiply{}, value, b_.constant(Tensor::scalar(0.5F)));
  }

  /// An earlier value of that shape, `x` itself if there is no other.
  Var like(const Var& x) {
    Vars same = values_;
    std::erase_if(same, [&](const Var& other) { return b_.shape_of(other) != b_.shape_of(x); });
    return same[below(same.size())];
  }

  void grow() {
    const Var x = below(4) == 0 ? values_[below(values_.size())] : values_.back();
    const Shape shape = b_.shape_of(x);
    const auto rank = static_cast<int64_t>(shape.size());
    const int64_t axis = below(rank);
    const Dim& extent = shape[axis];
    auto add = [&](const Op& op, const Vars& args) { values_.push_back(b_.emit(op, args)); };

    switch (below(15)) {
      case 0: return add(below(2) == 0 ? Op(ops::Tanh{}) : Op(ops::Relu{}), {x});
      case 1:
      case 2: return add(below(2) == 0 ? Op(ops::Add{}) : Op(ops::Maximum{}), {x, like(x)});
      case 3: {
        std::vector<int64_t> order(rank);
        std::iota(order.begin(), order.end(), 0);
        std::swap(order[axis], order[below(rank)]);
        return add(ops::Transpose{order}, {x});
      }
      case 4: return add(ops::Slice{axis, below(2) * (extent / 2), extent / 2}, {x});
      case 5: return add(ops::Slice{axis, extent - 1, (extent + 1) / 2, -2}, {x});
      case 6: return add(ops::Concat{axis}, {x, like(x)});
      case 7: return add(ops::Softmax{axis}, {x});
      case 8: return add(ops::Subtract{}, {x, b_.emit(ops::ReduceSum{{{{axis}, true}}}, like(x))});
      case 9: return reshape(x, shape, axis);
      case 10:
      case 11:
        if (!shape.back().constant()) return;
        return add(ops::MatMul{}, {x, weights({shape.back(), size()})});
      case 12: {
        std::vector<int64_t> order(rank);
        std::iota(order.begin(), order.end(), 0);
        std::swap(order[rank - 1], order[rank - 2]);
        const Var product = b_.emit(ops::MatMul{}, x, b_.emit(ops::Transpose{order}, like(x)));
        return add(ops::Multiply{}, {product, b_.constant(Tensor::scalar(0.125F))});
      }
      default: return convolve(x, shape);
    }
  }

  void reshape(const Var& x, Shape shape, int64_t axis) {
    if (shape.size() < 4 && shape[axis] % 2 == 0) {
      shape[axis] = shape[axis] / 2;
      shape.insert(shape.begin() + axis + below(2), 2);
    } else if (shape.size() > 2 && axis > 0) {
      shape[axis - 1] = shape[axis - 1] * shape[axis];
      shape.erase(shape.begin() + axis);
    }
    values_.push_back(b_.emit(ops::Reshape{shape}, x));
  }

  void convolve(const Var& x, const Shape& shape) {
    const int64_t channels = shape[1].constant().value_or(0);
    if (shape.size() < 3 || channels == 0) return;
    const int64_t groups = std::array<int64_t, 4>{1, 1, channels, 2 - channels % 2}[below(4)];
    Shape filter{groups * (groups == channels ? 1 : size()), channels / groups};
    ops::Sliding sliding;
    for (size_t axis = 2; axis < shape.size(); ++axis) {
      const int64_t window = 1 + below(3);
      filter.emplace_back(window);
      sliding.strides.push_back(1 + below(4) / 3);
      sliding.pad_before.emplace_back(window / 2);
      sliding.pad_after.emplace_back((window - 1) / 2 + (shape[axis] == 0 ? 1 : 0));
    }
    values_.push_back(b_.emit(ops::Conv{sliding, groups}, x, weights(filter)));
  }

  std::mt19937_64 random_;
  BlockBuilder b_;
  Vars values_;
  int64_t parameters_ = 0;
};

/// `--gtest_repeat` goes on to further seeds.
TEST(RandomGraphs, AgreeWithTheInterpreter) {
  static uint64_t seed = 0;
  const std::vector<std::string> targets = runnable_targets();
  for (const uint64_t end = seed + 60; seed < end; ++seed) {
    const Function function = GraphMaker(seed).make();
    Settings settings = size_grid(function, {0, 1, 4, 7});
    settings.push_back(size_grid(function, {16})[0]);
    EXPECT_TRUE(runs_right_on(targets[seed % targets.size()], function, settings, 1e-4))
        << "seed " << seed << "\n"
        << to_text(function, {.most_elements = 4});
  }
}

}  // namespace
}  // namespace supple::testing
