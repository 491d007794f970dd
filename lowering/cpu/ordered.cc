// Kernels for the primitives that go through their elements in order.

#include "lowering/cpu/schedules.h"
#include "lowering/kernels/loop_builder.h"

namespace supple::cpu {

using Kind = LoopBuilder::Kind;

loops::Kernel schedule_scan(const ops::Scan& scan, const Sources& sources, const Target& target) {
  const TensorType& type = sources[0].type;
  const auto axis = type.shape.begin() + type.checked_axis(scan.axis);
  const Dim inner = element_count({axis + 1, type.shape.end()});
  const int64_t totals = 1;
  LoopBuilder b(sources, type.shape, {literal(type.dtype, 0)}, target.vector_bytes / 8);
  b.loop(Kind::Parallel, "i", element_count({type.shape.begin(), axis}), [&](const Dim& i) {
    b.loop(Kind::Serial, "k", *axis, [&](const Dim& k) {
      b.loop(Kind::Vector, "j", inner, [&](const Dim& j) {
        const Dim at = (i * *axis + k) * inner + j;
        const Expr total =
            call(fn_named(scan.combiner).value(), {b.read(totals, at - inner), b.read(0, at)});
        b.branch(
            eq(k, 0), [&] { b.store(totals, at, b.read(0, at)); },
            [&] { b.store(totals, at, total); });
      });
    });
  });
  return b.finish("scan", element_count(type.shape));
}

/// One thread does it all, since two updates may meet. Those to neighbouring places go as vectors.
loops::Kernel schedule_scatter(const ops::Scatter& scatter, const Sources& sources,
                               const Target& target) {
  enum : uint8_t { Base, Offsets, Updates, Result };
  const TensorType& type = sources[Base].type;
  const Dim size = element_count(type.shape);
  const Dim updates = element_count(sources[Updates].type.shape);
  LoopBuilder b(sources, type.shape, {literal(type.dtype, 0)}, target.vector_bytes / 4);
  const auto update = [&](const Dim& place, const Dim& k) {
    const auto fn = fn_named(scatter.combiner);
    b.store(Result, place,
            fn ? call(*fn, {b.read(Result, place), b.read(Updates, k)}) : b.read(Updates, k));
  };
  const auto update_one = [&](const Dim& k) {
    // Counted from 1, so that 0 can stand for an update that is dropped.
    const Expr offset = call(Fn::Max, {b.read(Offsets, k), index_value(-1)});
    const Dim place = b.look_up(offset + index_value(1), size + 1);
    b.branch(ge(place, 1), [&] { update(place - 1, k); });
  };
  constexpr int64_t run = 32;
  b.loop(Kind::Parallel, "task", 1, [&](const Dim& /*task*/) {
    b.loop(Kind::Vector, "i", size, [&](const Dim& i) { b.store(Result, i, b.read(Base, i)); });
    b.loop(Kind::Serial, "k", ceil_div(updates, run), [&](const Dim& piece) {
      const Dim first = piece * run;
      const Dim count = b.let("count", min(updates - first, run));
      // Counted from 1, so that 0 can stand for updates that are not one run within the result.
      const Expr start = b.read(Offsets, first);
      const Expr flag = b.declare(literal(DType::Bool, 0));
      b.branch(eq(count, run), [&] {
        const Dim i = bound_symbol(0);
        const Expr follows = call(Fn::Equal, {b.read(Offsets, first + i), start + index_value(i)});
        const Expr fits = call(Fn::And, {call(Fn::LessEqual, {index_value(0), start}),
                                         call(Fn::LessEqual, {start, index_value(size - run)})});
        const Expr all =
            b.lower(reduce(simple_reducer(Fn::And, DType::Bool), {i}, {run}, {follows}));
        b.assign(flag, call(Fn::And, {fits, all}));
      });
      const Dim place = b.look_up(where(flag, start + index_value(1), index_value(0)),
                                  max(size - run + 1, 0) + 1);
      b.branch(
          ge(place, 1),
          [&] {
            b.loop(Kind::Vector, "i", count,
                   [&](const Dim& i) { update(place - 1 + i, first + i); });
          },
          [&] { b.loop(Kind::Serial, "i", count, [&](const Dim& i) { update_one(first + i); }); });
    });
  });
  return b.finish("scatter", min(size + updates, 1));
}

}  // namespace supple::cpu
