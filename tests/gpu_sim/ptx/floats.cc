// Floating-point arithmetic. The approximate instructions are as exact as the host's library,
// except where the manual defines a coarser result.
#include "tests/gpu_sim/ptx/floats.h"

namespace gpu_sim {
namespace {

template <int Arity, class F>
void apply(Instruction& i, F, int rounding = FE_TONEAREST) {
  Type type = i.take_type();
  bool flush = i.take("ftz");
  std::array<Slot, Arity> in;
  for (int k = 0; k < Arity; ++k) in[k] = read_float(i, k + 1, type, flush);
  Slot result = with_float(type, [&]<class T>(T) {
    if constexpr (Arity == 1) {
      return i.map([](T a) -> T { return F{}(a); }, in[0]);
    } else if constexpr (Arity == 2) {
      return i.map([](T a, T b) -> T { return F{}(a, b); }, in[0], in[1]);
    } else {
      return i.map([](T a, T b, T c) -> T { return F{}(a, b, c); }, in[0], in[1], in[2]);
    }
  });
  set_rounding(i, rounding);
  write_float(i, type, result, flush, rounding);
}

template <class F>
void arithmetic(Instruction& i, F function) {
  apply<2>(i, function, take_rounding(i).value_or(FE_TONEAREST));
}

// For the instructions that must say how they round.
int take_precision(Instruction& i, std::string_view inexact = {}) {
  std::optional<int> rounding = take_rounding(i);
  i.require(rounding || i.take(inexact));
  return rounding.value_or(FE_TONEAREST);
}

template <class F>
void approximate(Instruction& i, F function) {
  i.require(i.take("approx"));
  apply<1>(i, function);
}

void fused(Instruction& i) {
  apply<3>(i, [](auto a, auto b, auto c) { return std::fma(a, b, c); }, take_precision(i));
}

void divide(Instruction& i) {
  if (!i.take("approx")) {
    return apply<2>(i, [](auto a, auto b) { return a / b; }, take_precision(i, "full"));
  }
  apply<2>(i, [](auto a, auto b) { return std::abs(b) > 0x1p126f ? a * flushed(1 / b) : a / b; });
}

// The forms .approx.ftz.f64 use and give only the upper half of a double.
template <class F>
bool decode_coarse(Instruction& i, F) {
  if (i.next_type() != f64 || !i.take("ftz")) return false;
  approximate(i, [](double a) {
    auto upper = [](double x) {
      return std::bit_cast<double>(std::bit_cast<uint64_t>(flushed(x)) >> 32 << 32);
    };
    return std::isnan(a) ? a : upper(F{}(upper(a)));
  });
  return true;
}

void reciprocal(Instruction& i) {
  auto function = [](auto a) { return 1 / a; };
  if (!decode_coarse(i, function)) apply<1>(i, function, take_precision(i, "approx"));
}

void reciprocal_root(Instruction& i) {
  auto function = [](double a) { return 1 / std::sqrt(a); };
  if (!decode_coarse(i, function)) approximate(i, function);
}

void root(Instruction& i) {
  apply<1>(i, [](auto a) { return std::sqrt(a); }, take_precision(i, "approx"));
}

// -0 is less than +0. A NaN loses, unless .NaN is given.
template <bool Max>
void extremum(Instruction& i) {
  static constexpr auto pick = [](auto a, auto b) {
    bool a_is_less = a < b || (a == b && std::signbit(a));
    return std::isnan(b) || (!std::isnan(a) && a_is_less != Max) ? a : b;
  };
  if (!i.take("NaN")) return apply<2>(i, pick);
  apply<2>(i, [](auto a, auto b) { return std::isunordered(a, b) ? NAN : pick(a, b); });
}

void test(Instruction& i) {
  // Each has a bit for subnormal, other finite, infinite and NaN; zero counts as normal.
  static constexpr uint32_t classes[] = {0b0011, 0b0100, 0b0111, 0b1000, 0b0010, 0b0001};
  int which = i.take_one({"finite", "infinite", "number", "notanumber", "normal", "subnormal"});
  Type type = i.take_type();
  i.require(type.bits >= 32);
  i.write(pred, with_float(type, [&]<class T>(T) {
            auto is_among = [](T a, uint32_t classes) -> bool {
              return classes >> (std::isnan(a) ? 3 : std::isinf(a) ? 2 : flushed(a) == a) & 1;
            };
            return i.map(is_among, i.read(1, type), i.constant(classes[which], u32));
          }));
}

}  // namespace

bool decode_float(Instruction& instruction) {
  using I = Instruction&;
  return dispatch(
      instruction,
      {
          {"add", [](I i) { arithmetic(i, [](auto a, auto b) { return a + b; }); }},
          {"sub", [](I i) { arithmetic(i, [](auto a, auto b) { return a - b; }); }},
          {"mul", [](I i) { arithmetic(i, [](auto a, auto b) { return a * b; }); }},
          {"fma", fused},
          {"mad", fused},
          {"div", divide},
          {"rcp", reciprocal},
          {"sqrt", root},
          {"rsqrt", reciprocal_root},
          {"min", extremum<false>},
          {"max", extremum<true>},
          {"abs", [](I i) { apply<1>(i, [](auto a) { return std::abs(a); }); }},
          {"neg", [](I i) { apply<1>(i, [](auto a) { return -a; }); }},
          {"copysign",
           [](I i) { apply<2>(i, [](auto a, auto b) { return std::copysign(b, a); }); }},
          {"ex2", [](I i) { approximate(i, [](auto a) { return std::exp2(a); }); }},
          {"lg2", [](I i) { approximate(i, [](auto a) { return std::log2(a); }); }},
          {"sin", [](I i) { approximate(i, [](auto a) { return std::sin(a); }); }},
          {"cos", [](I i) { approximate(i, [](auto a) { return std::cos(a); }); }},
          {"tanh", [](I i) { approximate(i, [](auto a) { return std::tanh(a); }); }},
          {"testp", test},
      });
}

}  // namespace gpu_sim
