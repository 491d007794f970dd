// Precomputes a linear layer that follows an embedding, so that a lookup replaces the GEMM.
//
//   e = gather(table, ids)     =>     y = gather(tw, ids)     // tw = matmul(table, w), a constant
//   y = matmul(e, w)
//
// It applies on a CPU, where the table and w are constant f32 matrices and K is at least 32. A
// transpose that keeps the last axis may come between the two. The new tables add at most 16 MiB to
// the executable in all, and each takes at most 2^31 multiply-adds to compute.

#include <algorithm>

#include "ir/ops/indexing.h"
#include "ir/ops/layers.h"
#include "ir/rewriter.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// For all tables together. More would bloat the model, and the rows would come from memory instead
/// of the cache.
constexpr int64_t most_table_bytes = 16 << 20;
/// With a smaller K, the GEMM takes no longer than loading its result.
constexpr int64_t least_depth = 32;
/// Bounds the compile time.
constexpr int64_t most_multiply_adds = int64_t{1} << 31;

class Tabulator {
 public:
  explicit Tabulator(const Evaluator& evaluator) : evaluator_(evaluator) {}

  Replacement operator()(BlockBuilder& b, const ops::MatMul& /*product*/, const Vars& args) {
    const auto weights = b.constant_value(args[1]);
    if (!weights || weights->rank() != 2 || weights->dtype() != DType::F32) return unchanged;
    const Var product = times(b, args[0], *weights);
    return product ? Replacement(Vars{product}) : unchanged;
  }

 private:
  struct Known {
    Tensor table;
    Tensor weights;
    Tensor product;
  };

  /// `matmul(rows, weights)` as a lookup. Null unless `rows` is a gather from a small constant
  /// table, perhaps followed by transposes that keep the last axis.
  Var times(BlockBuilder& b, const Var& rows, const Tensor& weights) {
    const Binding* made = b.producer(rows);
    if (made == nullptr) return {};
    const Binding maker = *made;
    if (const auto* transpose = maker.op.as<ops::Transpose>()) {
      if (transpose->order.back() + 1 != transpose->order.size()) return {};
      const Var inner = times(b, maker.args[0], weights);
      return inner ? b.emit(maker.op, inner) : inner;
    }
    const auto* gather = maker.op.as<ops::Gather>();
    const auto table = gather != nullptr ? b.constant_value(maker.args[0]) : std::nullopt;
    if (!table || table->rank() != 2 || maker.args[0].tensor().checked_axis(gather->axis) != 0)
      return {};
    const std::optional<Tensor> product = product_of(*table, weights);
    if (!product) return {};
    const std::string origin = b.origin();
    b.set_origin(maker.origin);  // a bad index still names the gather's node
    Var looked_up = b.emit(maker.op, b.constant(*product), maker.args[1]);
    b.set_origin(origin);
    return looked_up;
  }

  /// Nothing if it is not worth its cost. Results are cached, since each variant asks again.
  std::optional<Tensor> product_of(const Tensor& table, const Tensor& weights) {
    const auto known = std::ranges::find_if(known_, [&](const Known& each) {
      return each.table.identical(table) && each.weights.identical(weights);
    });
    if (known != known_.end()) return known->product;
    const int64_t depth = weights.shape()[0];
    const int64_t elements = table.shape()[0] * weights.shape()[1];
    const int64_t bytes = elements * size_of(DType::F32);
    if (depth < least_depth || elements == 0 || bytes > bytes_left_ ||
        elements * depth > most_multiply_adds) {
      return std::nullopt;
    }
    bytes_left_ -= bytes;
    const Tensor product = evaluator_(ops::MatMul{}, {table, weights})[0];
    return known_.emplace_back(Known{table, weights, product}).product;
  }

  const Evaluator& evaluator_;
  std::vector<Known> known_;
  int64_t bytes_left_ = most_table_bytes;
};

}  // namespace

Function tabulate_products(const Function& function, const Evaluator& evaluator) {
  bool gathers = false;
  for_each_binding(*function.body,
                   [&](const Binding& binding) { gathers |= binding.op.is<ops::Gather>(); });
  Tabulator tabulator(evaluator);
  return gathers ? eliminate_dead_code(rewrite<ops::MatMul>(function, std::ref(tabulator)))
                 : function;
}

}  // namespace supple
