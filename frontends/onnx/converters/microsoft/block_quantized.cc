// ONNX Runtime's operators on weights of 2, 4 or 8 bits that have a scale for each block.

#include "frontends/onnx/converters.h"
#include "frontends/onnx/converters/formulas/codes.h"
#include "frontends/onnx/converters/formulas/formulas.h"
#include "frontends/onnx/converters/formulas/packing.h"
#include "ir/ops.h"
#include "ir/ops/quantization.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// The `accuracy_level` that permits int8 activations.
constexpr int64_t int8_accuracy = 4;

int64_t code_bits_of(Node& node) {
  const int64_t bits = node.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("bits must be 2, 4 or 8, but is {}", bits);
  return bits;
}

int64_t checked_size(const char* name, int64_t size) {
  if (size < 1 || size > INT32_MAX) fail("{} is {}", name, size);
  return size;
}

/// The zero point of unsigned codes that come without one.
Value middle_code(Node& node, int64_t bits) {
  return node.constant(Tensor::scalar<uint8_t>(1 << (bits - 1)));
}

/// Older files hold these matrices as vectors.
Value as_matrix(const Value& x, const std::string& what, const Dim& rows, const Dim& columns) {
  x.expect_shape(what, x.rank() == 1 ? Shape{rows * columns} : Shape{rows, columns});
  return x.reshape({rows, columns});
}

/// The block of each of the `depth` codes of a row, unless they are in the usual order.
std::optional<Value> reordered_blocks(Node& node, int64_t depth, int64_t block) {
  const std::optional<Value> given = node.optional_input(4);
  if (!given) return std::nullopt;
  if (!is_integer(given->dtype())) fail("g_idx is {}, not integers", given->type());
  const Dim padded = ceil_div(Dim(depth), block) * block;
  given->expect_shape("g_idx", {given->shape() == Shape{padded} ? padded : depth});
  const std::optional<Tensor> known = node.builder().constant_value(given->var());
  bool usual = known.has_value();
  for (int64_t k = 0; usual && k < depth; ++k) usual = known->integer_at(k) == k / block;
  return usual ? std::nullopt : std::optional(given->slice(0, 0, depth));
}

Value quantized_in_blocks(const Value& x, int64_t block) {
  const Vars quantized = x.builder().emit_all(ops::QuantizeRows{block}, {x.var()});
  const Value codes(x.builder(), quantized[0]);
  return codes.apply(ops::Dequantize{-1, block}, Value(x.builder(), quantized[1]), codes.scalar(0));
}

Value matmul_nbits(Node& node) {
  const auto size = [&](const char* name) {
    return checked_size(name, required(node.attribute<int64_t>(name), name));
  };
  const int64_t depth = size("K");
  const int64_t width = size("N");
  const int64_t block = size("block_size");
  const int64_t bits = code_bits_of(node);
  if (block * bits % 8 != 0) fail("a block of {} codes does not fill whole bytes", block);
  if (node.integer("weight_prepacked", 0) != 0) fail("weight_prepacked is not supported");
  const int64_t accuracy = node.integer("accuracy_level", 0);
  if (accuracy < 0 || accuracy > int8_accuracy) fail("accuracy_level is {}", accuracy);

  const Dim blocks = ceil_div(Dim(depth), block);
  const Value bytes = node.input(1);
  bytes.expect_shape("B", {width, blocks, block * bits / 8});
  const Value codes =
      unpacked_rows(node, bytes.reshape({width, blocks * (block * bits / 8)}), bits, depth);
  Value scales = as_matrix(node.input(2), "scales", width, blocks).widened();
  Value zero_points = middle_code(node, bits);
  if (const auto given = node.optional_input(3); given && is_float(given->dtype())) {
    zero_points = as_matrix(*given, "zero_points", width, blocks).widened();
  } else if (given) {
    const Value packed = as_matrix(*given, "zero_points", width, ceil_div(blocks * bits, 8));
    zero_points = unpacked_rows(node, packed, bits, blocks);
  }

  const std::optional<Value> order = reordered_blocks(node, depth, block);
  if (order) {
    scales = scales.apply(ops::Gather{1}, *order);
    if (zero_points.rank() > 0) zero_points = zero_points.apply(ops::Gather{1}, *order);
  }
  const int64_t sharing = order ? 1 : block;
  const bool integral = is_integer(zero_points.dtype());
  const Value weights =
      integral ? codes.apply(ops::Dequantize{1, sharing}, scales, zero_points)
               : (codes.cast(scales.dtype()) - spread_blocks(zero_points, codes, 1, sharing)) *
                     spread_blocks(scales, codes, 1, sharing);

  // Quantizing the activations only pays where the sums can then be taken in integers.
  Value x = node.input(0).widened();
  if (accuracy == int8_accuracy && integral && !order) x = quantized_in_blocks(x, block);
  Value y = matmul(x, weights.transpose({1, 0}));
  if (const auto bias = node.optional_input(5)) {
    bias->expect_shape("the bias", {width});
    y = y + bias->widened();
  }
  return y.cast(node.input(0).dtype());
}

/// The entries of a table of blocks at `indices`, dequantized. An index out of range gives zeros.
Value gather_dequantized(const Value& codes, const Value& scales, const Value& zero_points,
                         ops::Dequantize blocking, int64_t axis, const Value& indices) {
  const Value given = indices.cast(DType::I64);
  const Value size = given.scalar(codes.dim(axis));
  const Value from_front = where(given < 0, given + size, given);
  const Value exists = (from_front > -1).apply(ops::And{}, from_front < size);
  const Value rows = where(exists, from_front, given.scalar(0));

  Value parameter_rows = rows;
  if (blocking.axis == axis) {
    parameter_rows = rows / blocking.block;
    blocking = {};
  } else if (blocking.axis > axis) {
    blocking.axis += indices.rank() - 1;
  }
  const auto gathered = [&](const Value& parameter) {
    return parameter.rank() == 0 ? parameter : parameter.apply(ops::Gather{axis}, parameter_rows);
  };
  const Value entries = codes.apply(ops::Gather{axis}, rows);
  const Value steps = gathered(scales).widened();
  const Value y = entries.apply(blocking, steps, gathered(zero_points));
  const Value kept = exists.reshape(joined({indices.shape(), Shape(codes.rank() - 1 - axis, 1)}));
  return where(kept, y, y.scalar(0));
}

Value gather_block_quantized(Node& node) {
  const Value data = node.input(0);
  const Value indices = node.input(1);
  const Value scales = node.input(2);
  if (!is_integer(indices.dtype())) fail("the indices are {}", indices.type());
  const int64_t axis = data.checked_axis(node.integer("gather_axis", 0));
  const ops::Dequantize blocking{data.checked_axis(node.integer("quantize_axis", 1)),
                                 checked_size("block_size", node.integer("block_size", 128))};
  const int64_t bits = code_bits_of(node);
  // The data is either of a type that narrow, or bytes that pack codes along the last axis.
  const std::optional<SubByteType>& type = node.sub_byte_type();
  if (type && type->bits != bits) fail("bits is {}, but the data is {}", bits, type->name);
  if (!type && blocking.axis != data.rank() - 1) {
    fail("quantize_axis must be the last axis of uint8 data");
  }

  const Value codes = type ? data : unpacked_rows(node, data, bits, data.dim(-1) * (8 / bits));
  const Dim blocks = ceil_div(codes.dim(blocking.axis), blocking.block);
  scales.expect_shape("scales", with_axis(codes.shape(), blocking.axis, blocks));
  Value zero_points = type ? codes.scalar(0) : middle_code(node, bits);
  if (const auto given = node.optional_input(3)) {
    const Dim stored = type ? blocks : ceil_div(blocks * bits, 8);
    given->expect_shape("zero_points", with_axis(scales.shape(), blocking.axis, stored));
    zero_points = type ? *given : unpacked_rows(node, *given, bits, blocks);
  }
  return gather_dequantized(codes, scales, zero_points, blocking, axis, indices)
      .cast(scales.dtype());
}

const Converter block_quantized_table[] = {
    {"com.microsoft.GatherBlockQuantized", 1, gather_block_quantized,
     "No floats of 8 bits or fewer."},
    {"com.microsoft.MatMulNBits", 1, matmul_nbits, "No weight_prepacked, and no empty B."},
};

}  // namespace

std::span<const Converter> block_quantized_converters() { return block_quantized_table; }

}  // namespace supple::onnx
