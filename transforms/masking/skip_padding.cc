// Runs the rows of a padded batch at their own lengths, where a mask hides the padding.
//
//   y = MODEL(ids, mask)     =>     lengths = each row's count of real positions
//                                   for each group of rows of similar length:
//                                     y[rows] = MODEL(ids[rows, :longest], mask[rows, :longest])
//
// It applies where padding_proof.cc shows that the rows are independent, and that a row's results
// are the same with any amount of masked padding after it. Each call checks what the proof assumed.
// A row that breaks it, as one does whose mask has holes, keeps the full length. The model is still
// compiled once. A second masked axis is cut within each group. It costs a copy of the inputs and
// two of the outputs.

#include <algorithm>

#include "ir/expr_rewrite.h"
#include "ir/ops.h"
#include "ir/rewriter.h"
#include "transforms/dataflow.h"
#include "transforms/masking/row_groups.h"
#include "transforms/masking/tied_sizes.h"
#include "transforms/padding/entry_checks.h"
#include "transforms/padding/padding_proof.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// Limits on the inputs' elements to try. The smaller they are, the less low a mask has to be.
constexpr double input_limits[] = {0x1p16, 0x1p8, 0x1p3};

// Costs, in multiply-adds.
constexpr double least_position_cost = 1 << 15;
/// Copies of an element of an input or a result are then well under a hundredth of the work.
constexpr double least_cost_per_copied_element = 256;
constexpr double gemm_launch_cost = 1 << 17;
/// Reading all the weights once takes about as long as multiplying this many rows by them.
constexpr int64_t rows_per_pass_over_weights = 8;

struct ModelWork {
  double multiply_adds = 0;
  double gemms = 0;
};

ModelWork work_in(const Block& block, const SizeHints& hints) {
  ModelWork work;
  for (const Binding& binding : block.bindings) {
    if (!binding.op.is<ops::MatMul>() && !binding.op.is<ops::Conv>()) continue;
    const Definition definition = *stages_of(binding);
    const auto& [shape, value] = definition.stages().back();
    for (const Expr& sum : nodes_of_kind({value}, Expr::Kind::Reduce))
      work.multiply_adds += hints.nominal(shape) * hints.nominal(sum.extents());
    ++work.gemms;
  }
  return work;
}

/// Why a tensor of that type can't be cut into groups or put together from them, if it can't.
std::string why_not_cut(const Type& type, const RowAxes& axes, bool is_result) {
  const auto* tensor = std::get_if<TensorType>(&type);
  if (tensor == nullptr) return "is an array";
  for (const Dim& size : tensor->shape) {
    const bool varies =
        size.uses(axes.length.name()) || (axes.batch && size.uses(axes.batch->name()));
    if (std::ranges::any_of(size.symbols(), is_reserved_name))
      return "has a size that depends on data";
    if (varies && size != axes.length && size != axes.batch)
      return fmt::format("has an axis of size {}", size);
  }
  const int64_t batch_axes = axes.batch ? std::ranges::count(tensor->shape, *axes.batch) : 1;
  if (batch_axes > 1) return fmt::format("has several axes of the batch size {}", *axes.batch);
  if (is_result && batch_axes == 0)
    return fmt::format("has no axis of the batch size {}", *axes.batch);
  return {};
}

std::string check_signature(const Function& function, const RowAxes& axes) {
  const Block& body = *function.body;
  for (const Var& input : body.params) {
    if (const std::string why = why_not_cut(input.type(), axes, false); !why.empty())
      return fmt::format("input \"{}\" {}", input.name(), why);
  }
  for (size_t i = 0; i < body.results.size(); ++i) {
    if (const std::string why = why_not_cut(body.results[i].type(), axes, true); !why.empty())
      return fmt::format("output \"{}\" {}", function.result_names[i], why);
  }
  return {};
}

Function with_results(const Function& function, const Vars& results) {
  Block body = *function.body;
  body.results = results;
  Function changed{function.name, std::make_shared<const Block>(std::move(body)),
                   function.result_names};
  changed.result_names.resize(results.size(), "a mask");
  return changed;
}

/// Decides whether the rows along some axes may run apart, and emits that.
class PaddingSkipper {
 public:
  PaddingSkipper(const Function& function, const RowAxes& axes)
      : parts_(split_entry_checks(function, {axes.length.name()})), ragged_{parts_.rest, axes} {}

  /// Why the padding must be computed. It is empty if it need not be.
  std::string find_objection(const SizeHints& hints) {
    for (const Binding& binding : function().body->bindings) {
      if (holds_effect(binding, Effect::Random))
        return node_name_of(binding) + " draws random numbers";
    }
    std::string objection = weigh(hints);
    if (objection.empty()) objection = prove_lengths();
    if (objection.empty()) objection = find_fills();
    if (objection.empty() && axes().batch) objection = prove_rows(*axes().batch);
    return objection;
  }
  bool has_masks() const { return !proof_.masks.empty(); }

  /// The function without the checks that a group need not repeat.
  const Function& function() const { return ragged_.function; }

  /// `for_groups` is equivalent to `function()`, and is what each group runs.
  Function emit(const Function& for_groups, bool keeps_whole) const {
    RaggedFunction ragged = ragged_;
    ragged.function = for_groups;
    BlockBuilder b(function().name);
    const Vars inputs = copy_parameters(b, function());
    Rewriter(b).inline_block(*parts_.checks.body, inputs);
    const Function masks = eliminate_dead_code(with_results(function(), mask_values()));
    const Vars mask_tensors = Rewriter(b).inline_block(*masks.body, inputs);
    b.set_origin("skipping the padding");
    const Var lengths = emit_lengths(b, inputs, mask_tensors);
    Cond is_padded;
    if (keeps_whole)
      is_padded =
          lt(b.read_integer(b.emit(ops::ReduceMin{{{.axes = {0}}}}, lengths)), axes().length);
    const Vars results = b.if_else(
        is_padded, [&] { return emit_row_groups(b, ragged, inputs, lengths); },
        [&] { return Rewriter(b).inline_block(*function().body, inputs); });
    const Function result = eliminate_dead_code(b.finish(results, function().result_names));
    return keeps_whole ? share_constants(fold_constants(result)) : result;
  }

 private:
  const RowAxes& axes() const { return ragged_.axes; }

  Vars mask_values() const {
    Vars values;
    for (const Mask& mask : proof_.masks) values.push_back(mask.value);
    return values;
  }

  std::string weigh(const SizeHints& hints) {
    const Block& body = *function().body;
    const ModelWork work = work_in(body, hints);
    double copied = 0;
    for (const Vars* ports : {&body.params, &body.results}) {
      for (const Var& port : *ports) copied += hints.nominal(port.tensor().shape);
    }
    const double position_cost = work.multiply_adds / hints.nominal(axes().rows() * axes().length);
    if (position_cost < least_position_cost ||
        work.multiply_adds < copied * least_cost_per_copied_element)
      return "a position takes too little work";
    const auto launches = static_cast<int64_t>(work.gemms * gemm_launch_cost / position_cost);
    // A recurrent layer reads its weights in every step.
    const Dim passes = loop_depth(body) > 0 ? axes().length : 1;
    ragged_.group_cost = (rows_per_pass_over_weights + launches) * passes;
    return {};
  }

  std::string prove_lengths() {
    // A mask of 1 and 0 that is scaled by -1e9 would also work with values that no call has.
    std::vector<std::vector<Mask>> choices(2, possible_masks(function(), axes()));
    if (std::erase_if(choices[0], [](const Mask& m) { return m.kind == Mask::Kind::Additive; }) ==
        0)
      choices.pop_back();
    for (const std::vector<Mask>& possible : choices) {
      for (const double limit : input_limits) {
        input_limit_ = limit;
        proof_ = prove_masked_padding(function(), axes(), possible, limit);
        if (proof_.objection.empty()) return has_masks() ? "" : "no input masks its positions";
        if (proof_.limited_inputs.empty()) break;
      }
    }
    return proof_.objection;
  }

  std::string find_fills() {
    for (size_t i = 0; i < proof_.padded_axes.size(); ++i) {
      const std::vector<PaddedAxis>& padded = proof_.padded_axes[i];
      const std::optional<double> fill = padded.empty() ? 0 : padded[0].fill;
      if (!fill || std::ranges::count(padded, fill, &PaddedAxis::fill) != std::ssize(padded)) {
        return fmt::format("output \"{}\" has values at the masked positions; see --zero-masked",
                           function().result_names[i]);
      }
      ragged_.fills.push_back(*fill);
    }
    return {};
  }

  std::string prove_rows(const Dim& batch) const {
    Vars results = function().body->results;
    std::ranges::copy(mask_values(), std::back_inserter(results));
    const PaddingProof proof = prove_rows_independent(with_results(function(), results), batch);
    if (!proof.objection.empty()) return fmt::format("along {}, {}", batch, proof.objection);
    const Dim fewer = symbol("_fewer");
    Analyzer facts;
    facts.assume(proof.needs && ge(fewer, 1) && le(fewer, batch));
    if (facts.proves(proof.needs.substitute({{batch.name(), fewer}}))) return {};
    return fmt::format("a smaller batch may fail the check {}", proof.needs);
  }

  /// Whether an input's elements in one row are within the limit. NaN is not.
  Expr is_within_limit(Definition& d, const Operand& input, const Dim& row) const {
    const auto is_batch = [&](const Dim& size) { return size == axes().batch; };
    const Shape extents =
        map_dims(input.shape, [&](const Dim& size) { return is_batch(size) ? 1 : size; });
    const Expr largest = d.reduce(Fn::Max, extents, [&](Index at) {
      for (size_t axis = 0; axis < at.size(); ++axis)
        at[axis] = is_batch(input.shape[axis]) ? row : at[axis];
      return call(Fn::Abs, {cast(DType::F32, input(at))});
    });
    return call(Fn::LessEqual, {largest, literal(DType::F32, input_limit_)});
  }

  /// The length at which each row may run: that of its real positions if all that the proof assumed
  /// holds of it, and otherwise the full one.
  Var emit_lengths(BlockBuilder& b, const Vars& inputs, const Vars& mask_tensors) const {
    Vars sources = mask_tensors;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (std::ranges::count(proof_.limited_inputs, function().body->params[i]) > 0)
        sources.push_back(inputs[i]);
    }
    const Dim& full = axes().length;
    return b.compute(sources, [&](Definition& d, const std::vector<Operand>& in) {
      const Operand counts = d.tabulate({axes().rows()}, [&](const Index& row) {
        return d.sum({full}, [&](const Index& k) {
          return cast(DType::I64, proof_.masks[0].marks(true, in[0], axes(), row[0], k[0]));
        });
      });
      return d.tabulate(counts.shape, [&](const Index& row) {
        const Expr count = counts(row);
        Expr holds = d.lookup(count, full + 1, [&](const Dim& length) {
          return guard(ge(length, 1) && proof_.needs.substitute({{full.name(), length}}),
                       literal(DType::Bool, 1), literal(DType::Bool, 0));
        });
        for (size_t i = 0; i < in.size(); ++i) {
          holds = call(Fn::And, {holds, i < proof_.masks.size()
                                            ? marks_length(d, proof_.masks[i], in[i], row[0], count)
                                            : is_within_limit(d, in[i], row[0])});
        }
        return where(holds, count, index_value(full));
      });
    });
  }

  Expr marks_length(Definition& d, const Mask& mask, const Operand& tensor, const Dim& row,
                    const Expr& length) const {
    return d.reduce(Fn::And, {axes().length}, [&](const Index& k) {
      return where(call(Fn::Less, {index_value(k[0]), length}),
                   mask.marks(true, tensor, axes(), row, k[0]),
                   mask.marks(false, tensor, axes(), row, k[0]));
    });
  }

  EntryChecks parts_;
  RaggedFunction ragged_;
  PaddingProof proof_;
  double input_limit_ = 0;
};

/// What became of one choice of axes.
struct Attempt {
  std::optional<Function> result;
  std::string objection;
  bool has_masks = false;
};

struct AxisSearch {
  const SizeHints& hints;
  const Remarks& remarks;

  /// `others` may each be cut within a group, as a second text is.
  Attempt attempt(const Function& function, const RowAxes& axes, std::vector<RowAxes> others,
                  bool keeps_whole) const {
    if (std::string why = check_signature(function, axes); !why.empty()) return {.objection = why};
    PaddingSkipper skipper(function, axes);
    if (std::string why = skipper.find_objection(hints); !why.empty())
      return {.objection = why, .has_masks = skipper.has_masks()};
    std::erase_if(others, [&](const RowAxes& other) {
      return other.batch != axes.batch || other.length == axes.length;
    });
    Function for_groups = skipper.function();
    while (!others.empty()) {
      const RowAxes next = others.front();
      others.erase(others.begin());
      const Attempt inner = attempt(for_groups, next, others, false);
      if (inner.has_masks) explain(next, inner);
      if (!inner.result) continue;
      for_groups = *inner.result;
      break;
    }
    return {skipper.emit(for_groups, keeps_whole)};
  }

  void explain(const RowAxes& axes, const Attempt& failed) const {
    remarks.with_outcome("is not cut to each row's length")
        .declined(fmt::format("axis {}", axes.length), failed.objection);
  }
};

}  // namespace

bool may_have_mask(const Function& function) { return !possible_row_axes(function).empty(); }

Function skip_padding(const Function& function, bool keeps_whole, const SizeHints& hints,
                      const Remarks& remarks) {
  if (!may_have_mask(function)) return function;
  // Exporters derive one mask many times over.
  const Function merged = eliminate_common_subexpressions(function);
  const AxisSearch search{hints, remarks};
  std::optional<std::pair<RowAxes, Attempt>> first;
  std::optional<Dim> masked_batch;
  std::vector<RowAxes> left = possible_row_axes(merged);
  while (!left.empty()) {
    const RowAxes axes = left.front();
    left.erase(left.begin());
    if (axes.length == masked_batch) continue;
    Attempt found = search.attempt(merged, axes, left, keeps_whole);
    if (found.result) return *found.result;
    if (const std::optional<TiedSizes> tied = tie_sizes(merged, axes)) {
      const Attempt second = search.attempt(tied->function, axes, {}, keeps_whole);
      if (second.result) return where_sizes_are_tied(merged, tied->condition, *second.result);
      if (second.has_masks) found = second;
    }
    if (!first) first = {axes, found};
    if (!found.has_masks) continue;
    search.explain(axes, found);
    masked_batch = axes.rows();
  }
  if (first && !masked_batch) search.explain(first->first, first->second);
  return function;
}

}  // namespace supple
