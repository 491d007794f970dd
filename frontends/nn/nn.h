#pragma once

#include <concepts>
#include <initializer_list>
#include <memory>
#include <optional>
#include <vector>

#include "frontends/nn/init.h"
#include "frontends/nn/module.h"

/// The standard layers. A negative axis counts from the end.
namespace supple::nn {

struct LinearOptions {
  bool bias = true;
};

/// (..., in) to (..., out), with "weight" of shape (out, in) and "bias" of shape (out).
class Linear : public Module {
 public:
  Linear(int64_t in_features, int64_t out_features, const LinearOptions& options = {});
  Vars forward(Tracer& tracer, const Vars& inputs) const override;

 private:
  Parameter weight_;
  std::optional<Parameter> bias_;
};

/// A number for each axis of an image. One number stands for both.
struct Size2d {
  Size2d(int64_t both) : Size2d(both, both) {}  // NOLINT(google-explicit-constructor)
  Size2d(int64_t height, int64_t width) : height(height), width(width) {}

  int64_t height;
  int64_t width;
};

struct Conv2dOptions {
  Size2d stride = 1;
  Size2d padding = 0;
  Size2d dilation = 1;
  int64_t groups = 1;
  bool bias = true;
};

/// For images of shape (batch, in, height, width), with "weight" of shape (out, in / groups, kernel
/// height, kernel width) and "bias" of shape (out).
class Conv2d : public Module {
 public:
  Conv2d(int64_t in_channels, int64_t out_channels, Size2d kernel,
         const Conv2dOptions& options = {});
  Vars forward(Tracer& tracer, const Vars& inputs) const override;

 private:
  Conv2dOptions options_;
  Parameter weight_;
  std::optional<Parameter> bias_;
};

class ReLU : public Module {
 public:
  Vars forward(Tracer& tracer, const Vars& inputs) const override;
};

class Tanh : public Module {
 public:
  Vars forward(Tracer& tracer, const Vars& inputs) const override;
};

class Sigmoid : public Module {
 public:
  Vars forward(Tracer& tracer, const Vars& inputs) const override;
};

class Softmax : public Module {
 public:
  explicit Softmax(int64_t axis = -1) : axis_(axis) {}
  Vars forward(Tracer& tracer, const Vars& inputs) const override;

 private:
  int64_t axis_;
};

class LogSoftmax : public Module {
 public:
  explicit LogSoftmax(int64_t axis = -1) : axis_(axis) {}
  Vars forward(Tracer& tracer, const Vars& inputs) const override;

 private:
  int64_t axis_;
};

/// Merges the axes from `first_axis` to `last_axis`, both included.
class Flatten : public Module {
 public:
  explicit Flatten(int64_t first_axis = 1, int64_t last_axis = -1)
      : first_axis_(first_axis), last_axis_(last_axis) {}
  Vars forward(Tracer& tracer, const Vars& inputs) const override;

 private:
  int64_t first_axis_;
  int64_t last_axis_;
};

/// Gives each layer's outputs to the next. The layers are named "0", "1" and so on.
class Sequential : public Module {
 public:
  /// A copy of any module.
  class Layer {
   public:
    template <std::derived_from<Module> T>
    Layer(T module)  // NOLINT(google-explicit-constructor): so that a list may mix modules
        : module_(std::make_shared<const T>(std::move(module))) {}

   private:
    friend class Sequential;
    std::shared_ptr<const Module> module_;
  };

  Sequential(std::initializer_list<Layer> layers = {});
  void append(const Layer& layer);
  Vars forward(Tracer& tracer, const Vars& inputs) const override;

 private:
  std::vector<Layer> layers_;
};

}  // namespace supple::nn
