#pragma once

#include <initializer_list>
#include <optional>
#include <vector>

#include "frontends/nn/module.h"

namespace supple::nn {

struct LinearOptions {
  bool bias = true;
};

/// (..., in) to (..., out), with "weight" of shape (out, in) and "bias" of shape (out).
class Linear : public Module {
 public:
  Linear(int64_t in_features, int64_t out_features, const LinearOptions& options = {});
  using Module::forward;
  Value forward(Value x) const override;

 private:
  Parameter weight_;
  std::optional<Parameter> bias_;
};

/// Integers of any shape to the rows of "weight", which has the shape (count, width). An index that
/// is negative or too large is an error.
class Embedding : public Module {
 public:
  Embedding(int64_t count, int64_t width);
  using Module::forward;
  Value forward(Value x) const override;

 private:
  Parameter weight_;
};

/// Merges the axes from `first_axis` to `last_axis`, both included.
class Flatten : public Module {
 public:
  explicit Flatten(int64_t first_axis = 1, int64_t last_axis = -1)
      : first_axis_(first_axis), last_axis_(last_axis) {}
  using Module::forward;
  Value forward(Value x) const override;

 private:
  int64_t first_axis_;
  int64_t last_axis_;
};

/// Gives each layer's outputs to the next. The layers are named "0", "1" and so on.
class Sequential : public Module {
 public:
  using Layer = AnyModule;

  Sequential(std::initializer_list<Layer> layers = {});
  void append(const Layer& layer);
  using Module::forward;
  Values forward(Values inputs) const override;

 private:
  std::vector<Layer> layers_;
};

}  // namespace supple::nn
