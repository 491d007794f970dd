#include "frontends/onnx/converters/microsoft/kv_cache.h"

#include "frontends/onnx/converters/formulas/formulas.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// For each sequence, `count` neighbouring slots of a cache, from slot `first` or else from slot 0.
struct SlotRun {
  const KvCache& cache;
  Value count;
  std::optional<Value> first = {};
};

/// A cache of that many slots: the runs one after another, and then zeros. The lookups make indices
/// of the counts, so that a kernel decides once for each slot, and copies it in vectors.
KvCache joined_runs(const std::vector<SlotRun>& runs, const Dim& slots) {
  const auto join = [&](Value KvCache::* part) {
    Values args;
    for (const SlotRun& run : runs)
      args.insert(args.end(), {run.cache.*part, run.count, run.first.value_or(run.count)});
    const auto element = [&](Definition& d, const Operands& in, const Index& at) {
      const std::function<Expr(size_t, const Dim&)> from_run = [&](size_t i, const Dim& slot) {
        if (i == runs.size()) return literal(in[0].dtype, 0);
        const Operand& source = in[3 * i];
        const Dim& held = source.shape[2];
        const auto starting_at = [&](const Dim& first) {
          return d.lookup(in[3 * i + 1]({at[0]}), held - first + 1, [&](const Dim& count) {
            return guard(lt(slot, count), source(with_axis(at, 2, first + slot)),
                         from_run(i + 1, slot - count));
          });
        };
        return runs[i].first ? d.lookup(in[3 * i + 2]({at[0]}), held + 1, starting_at)
                             : starting_at(0);
      };
      return from_run(0, at[2]);
    };
    return tabulated(args, with_axis((runs.back().cache.*part).shape(), 2, slots), element);
  };
  return {join(&KvCache::keys), join(&KvCache::values)};
}

Value at_least_zero(const Value& x) { return x.apply(ops::Maximum{}, x.scalar(0)); }

}  // namespace

void check_between(const Value& numbers, int64_t least, const Value& most,
                   const std::string& message, const Shape& values) {
  const Value outside = (numbers < static_cast<double>(least)).apply(ops::Or{}, most < numbers);
  const Dim faults = only_integer(sum_over(outside.cast(DType::I64), {0}));
  numbers.builder().check(eq(faults, 0), message, values);
}

KvCache appended(const KvCache& past, const KvCache& fresh, const DecoderStep& step) {
  const Dim held = past.keys.dim(2);
  check_between(step.earlier, 0, step.earlier.scalar(held),
                "seqlens_k counts more earlier tokens than the {} that past_key holds", {held});
  // The slots that every sequence has filled stay as they are, and so can a state's.
  const Dim kept = step.earlier.builder().read_part(min_over(step.earlier, {0}).var(), held);
  const Value first = step.earlier.scalar(kept).expand(step.earlier.shape());
  const KvCache rest = joined_runs({{past, step.earlier - first, first}, {fresh, step.added}},
                                   max(held, step.total) - kept);
  return {frontends::concat({past.keys.slice(2, 0, kept), rest.keys}, 2),
          frontends::concat({past.values.slice(2, 0, kept), rest.values}, 2)};
}

SlidingWindow::SlidingWindow(const KvCache& past, const KvCache& fresh, const DecoderStep& step,
                             int64_t window)
    : past_(past), fresh_(fresh), step_(step), window_(window) {
  past.keys.builder().check(ge(past.keys.dim(2), window),
                            "past_key has {} slots, which is less than the window of {}",
                            {past.keys.dim(2), window});
  past_.evicted = evicted_at(step.earlier);
}

Value SlidingWindow::evicted_at(const Value& lengths) const {
  const Dim slots = past_.keys.dim(2);
  const Value at_once = lengths.scalar(slots - window_ + 1);
  const Value excess = at_least_zero(lengths - lengths.scalar(slots));
  return (excess + at_once - 1) / at_once * at_once;
}

KvCache SlidingWindow::present() const {
  const Value evicted = evicted_at(step_.lengths);
  const Value kept = at_least_zero(step_.earlier - evicted);
  const Value skipped = at_least_zero(evicted - step_.earlier);
  KvCache cache = joined_runs({{past_, kept, step_.earlier - *past_.evicted - kept},
                               {fresh_, step_.added - skipped, skipped}},
                              past_.keys.dim(2));
  cache.evicted = evicted;
  return cache;
}

KvCache SlidingWindow::before_eviction() const {
  KvCache cache = joined_runs({{past_, step_.earlier - *past_.evicted}, {fresh_, step_.added}},
                              min(past_.keys.dim(2) + fresh_.keys.dim(2), step_.total));
  cache.evicted = past_.evicted;
  return cache;
}

}  // namespace supple::onnx
