// Makes a tensor that a loop keeps appending to, such as a KV cache, grow without being copied.
//
//   loop (cache = start):                     loop (cache = start):
//     next = concat(cache, row, axis)    =>     next = extend(cache, row)
//     yield next                                yield next
//
// It applies where Concats along one axis lead from a carried value to its next one, perhaps
// through branches and loops. The tensor is stored with that axis first, and consumers see a
// transpose. Its buffer has room to grow, so it costs up to twice the tensor's memory.

#include "transforms/loops/growth.h"
#include "transforms/passes.h"

namespace supple {

Function grow_in_place(const Function& function) {
  const Dataflow dataflow(*function.body);
  GrowthAxes axes;
  for_each_binding(*function.body, [&](const Binding& binding) {
    if (!binding.op.is<ops::Loop>()) return;
    const Block& body = *binding.blocks[0];
    for (size_t slot = 0; slot < body.params.size(); ++slot) {
      trace_growth(dataflow, body.params[slot], body.results[slot], axes);
    }
  });
  return axes.empty() ? function : rewrite(function, growing_in_place(axes));
}

}  // namespace supple
