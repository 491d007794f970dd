#include "frontends/onnx/converters/formulas/packing.h"

#include <algorithm>
#include <bit>

#include "frontends/onnx/converters/formulas/formulas.h"
#include "frontends/onnx/graph/graph.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// Codes are the digits of a group's number, and the numbers lie end to end in a string of bits.
struct Grouping {
  int64_t radix = 0;
  int64_t digits = 1;
  int64_t bits = 0;
  /// What each digit is worth.
  Tensor places;
};

Grouping grouping_of(Node& node) {
  Grouping grouping;
  if (const auto bits = node.attribute<int64_t>("bits")) {
    if (*bits < 1 || *bits > 8) fail("bits is {}", *bits);
    grouping.radix = int64_t{1} << *bits;
  } else {
    grouping.radix = required(node.attribute<int64_t>("radix"), "radix");
    grouping.digits = required(node.attribute<int64_t>("group_size"), "group_size");
    if (grouping.radix < 2 || grouping.radix > 256) fail("radix is {}", grouping.radix);
    if (grouping.digits < 1) fail("group_size is {}", grouping.digits);
  }
  Integers places;
  int64_t place = 1;
  while (std::ssize(places) < grouping.digits) {
    if (place > INT64_MAX / grouping.radix) fail("a group does not fit 63 bits");
    places.push_back(place);
    place *= grouping.radix;
  }
  grouping.bits = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(place - 1)));
  grouping.places = Tensor::of({grouping.digits}, places);
  return grouping;
}

int64_t word_bits(DType word) {
  if (word != DType::U8 && word != DType::U32) fail("words are u8 or u32, not {}", word);
  return size_of(word) * 8;
}

/// Cuts the bits along an axis, `from` in each element, into `count` i64 elements of `to` bits.
Value recut(const Value& x, int64_t axis, int64_t from, int64_t to, const Dim& count) {
  return tabulated({x.cast(DType::I64)}, with_axis(x.shape(), axis, count),
                   [&](Definition& d, const Operands& in, const Index& at) {
                     return d.sum({to}, [&](const Index& k) {
                       const Dim position = at[axis] * to + k[0];
                       const Expr lowered =
                           call(Fn::ShiftRight, {in[0](with_axis(at, axis, position / from)),
                                                 index_value(position % from)});
                       const Expr bit = call(Fn::And, {lowered, index_value(1)});
                       return guard(lt(position, in[0].dim(axis) * from),
                                    call(Fn::ShiftLeft, {bit, index_value(k[0])}), index_value(0));
                     });
                   });
}

/// The tensor, if `x` is a constant or a reshaped one.
std::optional<Tensor> reshaped_constant(const Value& x) {
  Var source = x.var();
  while (const Binding* reshape = x.builder().producer<ops::Reshape>(source)) {
    source = reshape->args[0];
  }
  const std::optional<Tensor> tensor = x.builder().constant_value(source);
  const std::optional<Integers> shape = static_shape(x.shape());
  if (!tensor || !shape) return std::nullopt;
  return tensor->reshaped(*shape);
}

constexpr int64_t block_elements = 32;

// Each decoder takes GGUF blocks as u8 (blocks, bytes), and gives f32 (blocks, block_elements).

Value half_at(const Value& blocks, int64_t start) {
  const Value bits = recut(blocks.slice(1, start, 2), 1, 8, 16, 1).cast(DType::U16);
  return bits.apply(ops::View{DType::F16, bits.shape(), 0}).widened();
}

/// The low halves of the last 16 bytes, and then their high halves.
Value nibbles(const Value& blocks) {
  const Value bytes = blocks.slice(1, blocks.dim(1) - 16, 16).cast(DType::I32);
  return frontends::concat({bytes.apply(ops::And{}, bytes.scalar(15)), bytes / 16}, 1);
}

Value four_bits(const Value& blocks) { return nibbles(blocks).cast(DType::F32); }

/// The fifth bits are in the 4 bytes before the others.
Value five_bits(const Value& blocks) {
  const Value fifth = recut(blocks.slice(1, blocks.dim(1) - 20, 4), 1, 8, 1, block_elements);
  return four_bits(blocks) + fifth.cast(DType::F32) * 16;
}

Value by_codebook(const Value& blocks, const std::vector<float>& levels) {
  const Value book(blocks.builder(), blocks.builder().constant(Tensor::of({16}, levels)));
  return book.apply(ops::Gather{0}, nibbles(blocks));
}

Value q4_0(const Value& blocks) { return half_at(blocks, 0) * (four_bits(blocks) - 8); }
Value q5_0(const Value& blocks) { return half_at(blocks, 0) * (five_bits(blocks) - 16); }
Value q4_1(const Value& blocks) {
  return half_at(blocks, 0) * four_bits(blocks) + half_at(blocks, 2);
}
Value q5_1(const Value& blocks) {
  return half_at(blocks, 0) * five_bits(blocks) + half_at(blocks, 2);
}

Value q8_0(const Value& blocks) {
  return half_at(blocks, 0) * blocks.slice(1, 2, block_elements).cast(DType::I8).cast(DType::F32);
}

Value iq4_nl(const Value& blocks) {
  return half_at(blocks, 0) * by_codebook(blocks, {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13,
                                                   25, 38, 53, 69, 89, 113});
}

Value mxfp4(const Value& blocks) {
  const Value exponent = blocks.slice(1, 0, 1).cast(DType::F64) - 128;
  return exponent.scalar(2).apply(ops::Power{}, exponent).cast(DType::F32) *
         by_codebook(blocks, {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12});
}

struct BlockFormat {
  std::string_view name;
  int64_t bytes;
  Value (*decode)(const Value& blocks);
};

constexpr BlockFormat block_formats[] = {
    {"gguf:q4_0", 18, q4_0},   {"gguf:q4_1", 20, q4_1}, {"gguf:q5_0", 22, q5_0},
    {"gguf:q5_1", 24, q5_1},   {"gguf:q8_0", 34, q8_0}, {"gguf:iq4_nl", 18, iq4_nl},
    {"gguf:mxfp4", 17, mxfp4},
};

}  // namespace

Value pack(Node& node) {
  const Value codes = node.input(0).cast(DType::I64);
  const int64_t axis = codes.checked_axis(node.integer("axis", -1));
  const Grouping grouping = grouping_of(node);
  const DType word = dtype_attribute(node, "output_type", DType::U8);
  const Dim groups = ceil_div(codes.dim(axis), grouping.digits);
  const Value numbers =
      tabulated({codes, node.constant(grouping.places)}, with_axis(codes.shape(), axis, groups),
                [&](Definition& d, const Operands& in, const Index& at) {
                  return d.sum({grouping.digits}, [&](const Index& k) {
                    const Dim code = at[axis] * grouping.digits + k[0];
                    return guard(lt(code, in[0].dim(axis)),
                                 in[0](with_axis(at, axis, code)) * in[1](k), index_value(0));
                  });
                });
  const Dim words = ceil_div(groups * grouping.bits, word_bits(word));
  return recut(numbers, axis, grouping.bits, word_bits(word), words).cast(word);
}

Value unpack(Node& node) {
  const Value words = node.input(0);
  const int64_t axis = words.checked_axis(node.integer("axis", -1));
  const int64_t bits = word_bits(words.dtype());
  const Grouping grouping = grouping_of(node);
  const Dim count = only_integer(node.input(1));
  const Dim groups = ceil_div(count, grouping.digits);
  node.builder().check(ge(count, 0), "count is {}", {count});
  node.builder().check(eq(words.dim(axis), ceil_div(groups * grouping.bits, bits)),
                       "{} words don't hold just {} codes", {words.dim(axis), count});
  const Values args{recut(words, axis, bits, grouping.bits, groups),
                    node.constant(grouping.places)};
  return tabulated(
      args, with_axis(words.shape(), axis, count),
      [&](Definition&, const Operands& in, const Index& at) {
        const Expr number = in[0](with_axis(at, axis, at[axis] / grouping.digits));
        const Expr place = in[1]({at[axis] % grouping.digits});
        return cast(DType::U8, call(Fn::Remainder, {number / place, index_value(grouping.radix)}));
      });
}

Value unpacked_rows(Node& node, const Value& bytes, int64_t bits, const Dim& count) {
  if (bytes.dtype() != DType::U8) fail("packed codes are bytes, not {}", bytes.type());
  const std::optional<Tensor> packed = reshaped_constant(bytes);
  if (packed && count.constant()) {
    return node.constant(node.graph().unpacked_constants().of(*packed, bits, *count.constant()));
  }
  if (bits == 8) return bytes.slice(-1, 0, count);
  return recut(bytes, bytes.rank() - 1, 8, bits, count).cast(DType::U8);
}

Value dequantize_packed(Node& node) {
  const std::string name = required(node.attribute<std::string>("format"), "format");
  const BlockFormat* format = std::ranges::find(block_formats, name, &BlockFormat::name);
  if (format == std::end(block_formats)) fail("the format \"{}\" is not supported", name);
  const Integers sizes = required(node.attribute<Integers>("shape"), "shape");
  const Shape shape(sizes.begin(), sizes.end());
  if (sizes.empty() || std::ranges::min(sizes) < 0 || sizes.back() % block_elements != 0) {
    fail("the shape {} does not have rows of whole blocks", to_string(shape));
  }
  const Dim blocks = element_count(shape) / block_elements;
  const Value x = node.input(0);
  if (x.dtype() != DType::U8) fail("the input is {}, not bytes", x.type());
  x.expect_shape("the input", {blocks * format->bytes});
  const Value y = format->decode(x.reshape({blocks, format->bytes})).reshape(shape);
  return y.cast(dtype_attribute(node, "output_dtype", DType::F32));
}

}  // namespace supple::onnx
