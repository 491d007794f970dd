// The fast Fourier transform, as tabulations and loops that every target compiles.
//
// Stockham's algorithm works on a tensor of shape (bins, 2, subsequences, batch...). It holds the
// spectra of the signal's interleaved subsequences, with the real and imaginary parts along axis 1.
// Each pass merges `radix` subsequences into one, so a signal of 400 samples goes
//
//   (1, 2, 400)  =>  (5, 2, 80)  =>  (25, 2, 16)  =>  (100, 2, 4)  =>  (400, 2, 1)
//
// A twiddle factor is the same along all axes after the parts, so these become vector lanes.
//
// The last passes of a long signal would have few lanes, so halfway its bins join the batch.
//
// A length that has a large prime factor, or is symbolic and no power of two, takes Bluestein's
// algorithm. That is a convolution, which three transforms of a power of two compute.

#include "frontends/onnx/converters/formulas/fourier.h"

#include <numbers>

#include "frontends/onnx/converters/formulas/tabulation.h"

namespace supple::onnx {
namespace {

/// Up to this length, one product with the transform's matrix is the fastest way.
constexpr int64_t longest_by_matrix = 128;
/// Shorter transforms come in batches, as the frames of an STFT do, which fill the lanes.
constexpr int64_t least_halved_length = 4096;
constexpr int64_t preferred_radix = 5;
/// A pass costs its radix for each element. Beyond this, Bluestein's algorithm is cheaper.
constexpr int64_t largest_radix = 61;

/// Gives the real part of a number for 0, and the imaginary one for 1.
using Complex = std::function<Expr(const Dim& part)>;

Expr real(double number) { return literal(DType::F64, number); }
Expr real_of(const Dim& integer) { return cast(DType::F64, index_value(integer)); }

/// One part of `a * b`.
Expr product(const Complex& a, const Complex& b, const Dim& part) {
  return a(0) * b(part) + a(1) * real_of(2 * part - 1) * b(1 - part);
}

Complex entry(const Operand& table, const Dim& row) {
  return [=](const Dim& part) { return table({row, part}); };
}

/// An element of a tensor in Stockham's layout, in the same place of the batch as `at`.
Complex element(const Operand& x, const Dim& bin, const Dim& subsequence, const Index& at) {
  return [=](const Dim& part) { return x(joined({{bin, part, subsequence}, axes_from(at, 3)})); };
}

Shape shape_like(const Value& x, const Dim& bins, const Dim& subsequences) {
  return joined({{bins, 2, subsequences}, axes_from(x.shape(), 3)});
}

/// One part of `exp(2 pi i * steps / period)` is the sine of this over `period`, in right angles.
/// Folding the angle as an integer makes every multiple of a quarter turn exact.
Dim folded_angle(const Dim& steps, const Dim& period, const Dim& part) {
  const Dim quarters = (steps * 4 - part * period) % (period * 4);
  return period - min(quarters, period * 4 - quarters);
}

Value sines(BlockBuilder& builder, const Shape& shape, const Dim& period,
            const std::function<Dim(const Index&)>& angle) {
  return {builder, builder.compute({}, [&](Definition& d, const Operands&) {
            return d.tabulate(shape, [&](const Index& at) {
              const Expr right_angles = real_of(angle(at)) / real_of(period);
              return call(Fn::Sin, {right_angles * real(std::numbers::pi / 2)});
            });
          })};
}

/// (count, 2): row `k` is `exp(2 pi i * steps(k) / period)`.
Value roots_of_unity(BlockBuilder& builder, const Dim& count, const Dim& period,
                     const std::function<Dim(const Dim&)>& steps) {
  return sines(builder, {count, 2}, period,
               [&](const Index& at) { return folded_angle(steps(at[0]), period, at[1]); });
}

Value twiddle_factors(BlockBuilder& builder, const Dim& length, int64_t sign) {
  return roots_of_unity(builder, length, length, [&](const Dim& k) { return k * sign; });
}

/// The same for a length that is a multiple of 4, from an eighth of the sines.
Value twiddle_factors_by_symmetry(BlockBuilder& builder, const Dim& length, int64_t sign) {
  const Value rising =
      sines(builder, {length / 4 + 1}, length, [](const Index& at) { return at[0] * 4; });
  return tabulated({rising}, {length, 2}, [&](Definition&, const Operands& in, const Index& at) {
    const Dim angle = folded_angle(at[0] * sign, length, at[1]);
    return in[0]({min(max(angle, -angle), length) / 4}) * real_of(select(lt(angle, 0), -1, 1));
  });
}

/// The transform has the length of `twiddles` over `spacing`.
Value stockham_pass(const Value& x, const Value& twiddles, int64_t radix, const Dim& spacing) {
  const Dim bins = x.dim(0);
  const Dim stride = x.dim(2) / radix;
  const Dim length = twiddles.dim(0);
  return tabulated({x, twiddles}, shape_like(x, bins * radix, stride),
                   [&](Definition& d, const Operands& in, const Index& at) {
                     return d.sum({radix}, [&](const Index& r) {
                       return product(entry(in[1], at[0] * r[0] * stride * spacing % length),
                                      element(in[0], at[0] % bins, at[2] + r[0] * stride, at),
                                      at[1]);
                     });
                   });
}

/// Small factors of `length`, if it is fixed and has no others.
std::optional<Integers> radices_of(const Dim& length) {
  if (!length.constant()) return std::nullopt;
  int64_t rest = *length.constant();
  Integers radices;
  const auto divide_out = [&](int64_t radix) {
    for (; rest % radix == 0; rest /= radix) radices.push_back(radix);
  };
  for (int64_t radix = preferred_radix; radix > 1; --radix) divide_out(radix);
  for (int64_t radix = preferred_radix + 1; radix <= largest_radix; ++radix) divide_out(radix);
  return rest == 1 ? std::optional(radices) : std::nullopt;
}

/// Finishes a transform that has `bins` of its bins. Once each is turned by its twiddle factor,
/// what is left is one shorter transform for each bin, which `passes` carries out.
Value finish_with_bins_as_lanes(const Value& x, const Value& twiddles,
                                const std::function<Value(const Value&)>& passes) {
  const Dim bins = x.dim(0);
  const Shape lanes = joined({axes_from(x.shape(), 3), {bins}});
  const Value spectra =
      passes(tabulated({x, twiddles}, joined({{1, 2, x.dim(2)}, lanes}),
                       [&](Definition&, const Operands& in, const Index& at) {
                         const Index but_bin = axes_from(at, 0, std::ssize(at) - 1);
                         return product(entry(in[1], at.back() * at[2]),
                                        element(in[0], at.back(), at[2], but_bin), at[1]);
                       }));
  spectra.expect_shape("the spectrum", joined({{x.dim(2), 2, 1}, lanes}));
  return tabulated({spectra}, joined({{x.dim(2)}, shape_like(x, bins, 1)}),
                   [&](Definition&, const Operands& in, const Index& at) {
                     return in[0](joined({{at[0]}, axes_from(at, 2), {at[1]}}));
                   })
      .reshape(shape_like(x, twiddles.dim(0), 1));
}

Value stockham(const Value& x, const Value& twiddles, const Integers& radices) {
  const auto passes = [&](Value y, size_t begin, size_t end, const Dim& spacing) {
    for (size_t i = begin; i < end; ++i) y = stockham_pass(y, twiddles, radices[i], spacing);
    return y;
  };
  if (*twiddles.dim(0).constant() < least_halved_length) return passes(x, 0, radices.size(), 1);
  const size_t half = radices.size() / 2;
  const Value first = passes(x, 0, half, 1);
  return finish_with_bins_as_lanes(first, twiddles, [&](const Value& rest) {
    return passes(rest, half, radices.size(), first.dim(0));
  });
}

struct PowerOfTwo {
  Dim exponent;
  Dim value;
  /// The largest power of 4 that is at most its square root, and its other factor.
  Dim bins;
  Dim rest;
};

/// These are computed as data: as expressions, they would slow every proof about sizes.
PowerOfTwo power_of_two_covering(BlockBuilder& builder, const Dim& size) {
  constexpr int64_t most_bits = 62;
  const auto read = [&](const std::function<Expr(Definition&)>& scalar) {
    return builder.read_integer(builder.compute({}, [&](Definition& d, const Operands&) {
      return d.tabulate({}, [&](const Index&) { return scalar(d); });
    }));
  };
  const auto power = [](const Expr& bits) { return call(Fn::ShiftLeft, {index_value(1), bits}); };
  const auto exponent = [&](Definition& d) {
    return d.sum({most_bits}, [&](const Index& bit) {
      return cast(DType::I64, call(Fn::Less, {power(index_value(bit[0])), index_value(size)}));
    });
  };
  const Dim bits = read(exponent);
  const auto read_power = [&](const Dim& of) {
    return read([&](Definition&) { return power(index_value(of)); });
  };
  PowerOfTwo found{bits, read_power(bits), read_power(bits / 4 * 2),
                   read_power(bits - bits / 4 * 2)};
  builder.check(
      ge(found.value, size) && ge(found.bins, 1) && eq(found.bins * found.rest, found.value),
      "a transform of {} points is too long", {size});
  return found;
}

Value stockham(const Value& x, const Value& twiddles, const PowerOfTwo& length) {
  if (const auto radices = radices_of(length.value)) return stockham(x, twiddles, *radices);
  BlockBuilder& builder = x.builder();
  const auto repeat_pass = [&](const Value& y, int64_t radix, const Dim& count,
                               const Dim& spacing) {
    const auto pass = [&](const Dim&, const Vars& carried) {
      return Vars{stockham_pass({builder, carried[0]}, twiddles, radix, spacing).var()};
    };
    return Value(builder, builder.loop(count, {y.var()}, pass)[0]);
  };
  const Value first = repeat_pass(x, 4, length.exponent / 4, 1);
  first.expect_shape("the spectrum", shape_like(x, length.bins, length.rest));
  return finish_with_bins_as_lanes(first, twiddles, [&](const Value& rest) {
    return repeat_pass(repeat_pass(rest, 2, length.exponent % 2, length.bins), 4,
                       length.exponent / 2 - length.exponent / 4, length.bins);
  });
}

/// The first `bins` bins. With `c[n] = exp(sign * pi i * n^2 / length)`, bin `k` is
/// `c[k] * sum(x[n] * c[n] * conj(c[k - n]))`.
Value bluestein(const Value& x, const Dim& bins, int64_t sign) {
  BlockBuilder& builder = x.builder();
  const Dim length = x.dim(2);
  const PowerOfTwo padded = power_of_two_covering(builder, length + bins - 1);
  const Dim& size = padded.value;
  const Value twiddles = twiddle_factors_by_symmetry(builder, size, -1);
  const auto transformed = [&](const Value& signal) { return stockham(signal, twiddles, padded); };
  const Value chirp =
      roots_of_unity(builder, length, length * 2, [&](const Dim& n) { return n * n * sign; });

  const Value filter = transformed(
      tabulated({chirp}, {1, 2, size}, [&](Definition&, const Operands& in, const Index& at) {
        // No bin reads the lags that are clamped.
        const Dim lag = select(lt(at[2], bins), at[2], size - at[2]);
        return in[0]({min(lag, length - 1), at[1]}) * real_of(1 - 2 * at[1]) / real_of(size);
      }));
  const Value spectrum = transformed(tabulated(
      {x, chirp}, shape_like(x, 1, size), [&](Definition&, const Operands& in, const Index& at) {
        const Expr turned = product(entry(in[1], at[2]), element(in[0], 0, at[2], at), at[1]);
        return guard(lt(at[2], length), turned, real(0));
      }));
  // A forward transform, read backwards, is the inverse one.
  const Value reversed = transformed(tabulated(
      {spectrum, filter}, shape_like(x, 1, size),
      [&](Definition&, const Operands& in, const Index& at) {
        return product(element(in[1], at[2], 0, {0, 0, 0}), element(in[0], at[2], 0, at), at[1]);
      }));

  // The first and middle bins are plain sums, and so stay exactly real for a real signal.
  const Value ends =
      tabulated({x}, shape_like(x, 2, 1), [&](Definition& d, const Operands& in, const Index& at) {
        return d.sum({length}, [&](const Index& n) {
          return element(in[0], 0, n[0], at)(at[1]) * real_of(1 - n[0] % 2 * at[0] * 2);
        });
      });
  return tabulated({reversed, chirp, ends}, shape_like(x, bins, 1),
                   [&](Definition&, const Operands& in, const Index& at) {
                     const Dim& k = at[0];
                     return guard(
                         eq(k, 0) || eq(k * 2, length), element(in[2], min(k, 1), 0, at)(at[1]),
                         product(entry(in[1], k), element(in[0], -k % size, 0, at), at[1]));
                   });
}

int64_t sign_of(const FourierTransform& how) { return how.inverse ? 1 : -1; }

/// The axes of a tensor other than `axis` and the last.
Shape other_axes(Shape dims, int64_t axis) {
  dims.pop_back();
  dims.erase(dims.begin() + axis);
  return dims;
}

/// The elements of `x` that count, as f64.
Value samples_of(const Value& x, const FourierTransform& how) {
  const bool to_real = how.one_sided && how.inverse;
  const Dim count = min(x.dim(how.axis), to_real ? how.length / 2 + 1 : how.length);
  return tabulated({x}, with_axis(x.shape(), how.axis, count),
                   [&](Definition&, const Operands& in, const Index& at) {
                     const Expr sample = cast(DType::F64, in[0](at));
                     if (!to_real) return sample;
                     // A bin also stands for its mirror image. One that is its own is real.
                     const Dim& k = at[how.axis];
                     return guard(eq(k, 0) || eq(k * 2, how.length),
                                  guard(eq(at.back(), 0), sample, real(0)), sample + sample);
                   });
}

/// (part of the result, part of `x`, batch..., n): `x[n] + x[length - n]` where the parts are the
/// same, so that a cosine applies, and else `x[n] - x[length - n]`. That halves the products, and
/// makes the spectrum of a symmetric signal, such as a window of silence, exactly real.
Value folded(const Value& x, const FourierTransform& how) {
  const Dim count = x.dim(how.axis);
  const Shape shape =
      joined({{2, x.dim(-1)}, other_axes(x.shape(), how.axis), {min(count, how.length / 2 + 1)}});
  return tabulated({x}, shape, [&](Definition&, const Operands& in, const Index& at) {
    const auto sample = [&](const Dim& n) {
      Index from = joined({axes_from(at, 2, std::ssize(at) - 1), {at[1]}});
      from.insert(from.begin() + how.axis, n);
      return in[0](from);
    };
    const Dim mirror = how.length - at.back();
    const Expr other = guard(lt(at.back(), mirror) && lt(mirror, count), sample(mirror), real(0));
    return sample(at.back()) + other * real_of(1 - (at[0] + at[1]) % 2 * 2);
  });
}

Value by_matrix(const Value& x, const FourierTransform& how, const Shape& shape) {
  const Value twiddles = twiddle_factors(x.builder(), how.length, sign_of(how));
  const Value rotations = tabulated(
      {twiddles}, {how.length, 2, 2}, [](Definition&, const Operands& in, const Index& at) {
        return in[0]({at[0], (at[1] + at[2]) % 2}) * real_of(1 - 2 * at[2] * (1 - at[1]));
      });
  const Value halves = folded(x, how);
  return tabulated({halves, rotations}, shape,
                   [&](Definition& d, const Operands& in, const Index& at) {
                     return d.sum({halves.dim(-1), x.dim(-1)}, [&](const Index& term) {
                       const Dim& n = term[0];
                       return in[0](joined({{at.back(), term[1]}, other_axes(at, how.axis), {n}})) *
                              in[1]({at[how.axis] * n % how.length, at.back(), term[1]});
                     });
                   });
}

Value by_passes(const Value& x, const FourierTransform& how, const Shape& shape) {
  const Value signal = tabulated({x}, joined({{1, 2, how.length}, other_axes(x.shape(), how.axis)}),
                                 [&](Definition&, const Operands& in, const Index& at) {
                                   Index from = joined({axes_from(at, 3), {at[1]}});
                                   from.insert(from.begin() + how.axis, at[2]);
                                   const Cond is_given =
                                       lt(at[2], x.dim(how.axis)) && lt(at[1], x.dim(-1));
                                   return guard(is_given, in[0](from), real(0));
                                 });
  BlockBuilder& builder = x.builder();
  const auto in_place = [&](const Value& spectrum) {
    return tabulated({spectrum}, shape, [&](Definition&, const Operands& in, const Index& at) {
      return in[0](joined({{at[how.axis], at.back(), 0}, other_axes(at, how.axis)}));
    });
  };
  if (const auto radices = radices_of(how.length))
    return in_place(stockham(signal, twiddle_factors(builder, how.length, sign_of(how)), *radices));
  const PowerOfTwo covering = power_of_two_covering(builder, how.length);
  const auto directly = [&] {
    const Value twiddles = twiddle_factors_by_symmetry(builder, how.length, sign_of(how));
    return Vars{in_place(stockham(signal, twiddles, covering)).var()};
  };
  const Vars spectrum = builder.if_else(eq(covering.value, how.length), directly, [&] {
    return Vars{in_place(bluestein(signal, shape[how.axis], sign_of(how))).var()};
  });
  return {builder, spectrum[0]};
}

}  // namespace

Value fourier(const Value& x, FourierTransform how) {
  BlockBuilder& builder = x.builder();
  const Dim parts = x.dim(-1);
  builder.check(eq(parts, 1) || eq(parts, 2), "the last axis has size {}, not 1 or 2", {parts});
  builder.check(ge(how.length, 1), "the transform's length is {}", {how.length});
  how.length = builder.facts().simplify(how.length);
  Shape shape = x.shape();
  shape[how.axis] = how.one_sided && !how.inverse ? how.length / 2 + 1 : how.length;
  shape.back() = how.one_sided && how.inverse ? 1 : 2;

  const auto branch = [&](auto* transform) {
    return [&, transform] {
      const Value y = transform(samples_of(x, how), how, shape);
      // Adding zero turns -0, which has another phase, into +0.
      return Vars{((how.inverse ? y / y.scalar(how.length) : y) + 0.0).cast(x.dtype()).var()};
    };
  };
  return {builder, builder.if_else(le(how.length, longest_by_matrix), branch(by_matrix),
                                   branch(by_passes))[0]};
}

}  // namespace supple::onnx
