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

/// One thread does it all, since two updates may meet.
loops::Kernel schedule_scatter(const ops::Scatter& scatter, const Sources& sources,
                               const Target& target) {
  enum : uint8_t { Base, Offsets, Updates, Result };
  const TensorType& type = sources[Base].type;
  const Dim size = element_count(type.shape);
  const Dim updates = element_count(sources[Updates].type.shape);
  LoopBuilder b(sources, type.shape, {literal(type.dtype, 0)}, target.vector_bytes / 4);
  b.loop(Kind::Parallel, "task", 1, [&](const Dim& /*task*/) {
    b.loop(Kind::Vector, "i", size, [&](const Dim& i) { b.store(Result, i, b.read(Base, i)); });
    b.loop(Kind::Serial, "k", updates, [&](const Dim& k) {
      // Counted from 1, so that 0 can stand for an update that is dropped.
      const Dim place = symbol("place");
      const Expr offset = call(Fn::Max, {b.read(Offsets, k), index_value(-1)});
      b.append(loops::CheckIndex{place, offset + index_value(1), size + 1});
      b.branch(ge(place, 1), [&] {
        Expr value = b.read(Updates, k);
        if (auto fn = fn_named(scatter.combiner))
          value = call(*fn, {b.read(Result, place - 1), value});
        b.store(Result, place - 1, value);
      });
    });
  });
  return b.finish("scatter", min(size + updates, 1));
}

}  // namespace supple::cpu
