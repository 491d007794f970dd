// Measures how far the results of a quantized function may move without any fault.
//
// A sum in another order changes an activation in its last bit, which may tip its code to the next
// one. That error tips more codes in the next layer, and so on, until two correct runs differ by as
// much as rounding the activations changes the results at all. No fixed tolerance suits that, so it
// is measured: the function is interpreted again with its activations on slightly coarser grids.
// The weights keep their codes, so their error, which is far larger with int4, excuses nothing.

#include "transforms/checking/rounding_noise.h"

#include <cmath>

#include "ir/interpreter.h"
#include "ir/interpreter/compare.h"
#include "ir/ops.h"
#include "ir/ops/quantization.h"
#include "ir/rewriter.h"

namespace supple {
namespace {

/// One grid says little of a result with few elements, which may stay in place by chance.
constexpr size_t other_grids = 8;
constexpr double noise_margin = 2;

/// The activations from which the arguments of a Dequantize were computed, or null.
Var unrounded(const BlockBuilder& b, const Vars& args) {
  const Binding* maker = b.producer(args[0]);
  if (maker == nullptr) return {};
  if (maker->op.is<ops::QuantizeRows>() || maker->op.is<ops::QuantizeTensor>())
    return maker->results[1] == args[1] ? maker->args[0] : Var();
  const Binding* round =
      maker->op.is<ops::Cast>() ? b.producer<ops::Round>(maker->args[0]) : nullptr;
  const Binding* ratio = round != nullptr ? b.producer<ops::Divide>(round->args[0]) : nullptr;
  return ratio != nullptr && ratio->args[1] == args[1] ? ratio->args[0] : Var();
}

/// The function with steps `factor` times as large between the levels of its activations. Nothing
/// if it quantizes none.
std::optional<Function> on_coarser_grid(const Function& function, float factor) {
  bool quantizes = false;
  const Function result = rewrite<ops::Dequantize>(
      function, [&](BlockBuilder& b, const ops::Dequantize& op, const Vars& args) -> Replacement {
        const Var x = unrounded(b, args);
        if (!x) return unchanged;
        quantizes = true;
        const ops::Cast to_real{x.tensor().dtype};
        const Var ones = b.emit(ops::Expand{b.shape_of(args[0])}, b.integer(1));
        const Var usual = b.emit(op, ones, args[1], b.integer(0));
        const Var step =
            b.emit(ops::Multiply{}, usual, b.emit(to_real, b.constant(Tensor::scalar(factor))));
        // The cast makes 0 of the NaN that a row of zeros gives.
        const Var codes =
            b.emit(ops::Cast{DType::I32}, b.emit(ops::Round{}, b.emit(ops::Divide{}, x, step)));
        return Vars{b.emit(ops::Multiply{}, b.emit(to_real, codes), step)};
      });
  return quantizes ? std::optional(result) : std::nullopt;
}

/// The largest relative error of floats, or else the number of elements that differ.
double distance_between(const Tensor& got, const Tensor& expected) {
  if (got.dtype() != expected.dtype() || got.shape() != expected.shape()) return HUGE_VAL;
  if (is_float(got.dtype())) return compare_tensors(got, expected, 0, "", "").error;
  double count = 0;
  for (int64_t i = 0; i < got.size(); ++i)
    count += got.integer_at(i) != expected.integer_at(i) ? 1 : 0;
  return count;
}

}  // namespace

std::vector<Tensor> tensors_in(const Datum& datum) {
  if (const auto* tensor = std::get_if<Tensor>(&datum)) return {*tensor};
  const auto* list = std::get_if<std::vector<Tensor>>(&datum);
  return list != nullptr ? *list : std::vector<Tensor>();
}

RoundingNoise::RoundingNoise(Function function, std::vector<Datum> inputs)
    : function_(std::move(function)), inputs_(std::move(inputs)) {}

bool RoundingNoise::explains(const Tensor& got, const Tensor& expected, size_t output,
                             size_t part) {
  const double distance = distance_between(got, expected);
  for (size_t grid = 0; grid < other_grids; ++grid) {
    if (grid == runs_.size()) {
      const auto other = on_coarser_grid(function_, 1.05F + 0.06F * static_cast<float>(grid));
      if (!other) return false;
      try {
        runs_.push_back(interpret_data(*other, inputs_));
      } catch (const Error&) {
        runs_.emplace_back();
      }
    }
    if (runs_[grid].empty()) continue;
    const std::vector<Tensor> moved = tensors_in(runs_[grid][output]);
    if (part < moved.size() && distance <= noise_margin * distance_between(moved[part], expected))
      return true;
  }
  return false;
}

}  // namespace supple
