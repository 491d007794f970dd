#include "frontends/onnx/converters/formulas/einsum.h"

#include <algorithm>
#include <cctype>

#include "frontends/onnx/converters/formulas/formulas.h"
#include "ir/ops.h"

namespace supple::onnx {
namespace {

using namespace formulas;

/// One for each axis: its letter, or -1 for the last axis of an ellipsis, -2 for the one before...
using Labels = Integers;

struct Labelled {
  Value value;
  Labels labels;
};

bool has(const Labels& labels, int64_t label) { return std::ranges::count(labels, label) > 0; }

int64_t axis_of(const Labels& labels, int64_t label) {
  return std::ranges::find(labels, label) - labels.begin();
}

Labels joined_labels(Labels front, const Labels& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

/// Those of `labels` that are among `others`, and those that are not.
std::pair<Labels, Labels> parted(const Labels& labels, const Labels& others) {
  std::pair<Labels, Labels> parts;
  for (const int64_t label : labels)
    (has(others, label) ? parts.first : parts.second).push_back(label);
  return parts;
}

Labels distinct(const Labels& labels) {
  Labels once;
  for (const int64_t label : labels) {
    if (!has(once, label)) once.push_back(label);
  }
  return once;
}

Labels parse_term(const std::string& term, int64_t ellipsis_rank) {
  const size_t ellipsis = term.find("...");
  Labels labels;
  for (size_t i = 0; i < term.size(); ++i) {
    if (i == ellipsis) {
      labels = joined_labels(labels, axes_between(-ellipsis_rank, 0));
      i += 2;
    } else if (std::isalpha(static_cast<unsigned char>(term[i])) != 0) {
      labels.push_back(term[i]);
    } else {
      fail("the term \"{}\" has more than letters and one ellipsis", term);
    }
  }
  return labels;
}

std::vector<Labelled> label_operands(const std::string& terms, const Values& operands) {
  if (std::ranges::count(terms, ',') + 1 != std::ssize(operands)) {
    fail("\"{}\" does not have one term for each of the {} inputs", terms, operands.size());
  }
  std::vector<Labelled> labelled;
  size_t start = 0;
  for (const Value& operand : operands) {
    const std::string term = terms.substr(start, terms.find(',', start) - start);
    start += term.size() + 1;
    const Labels labels = parse_term(term, operand.rank() - std::ssize(parse_term(term, 0)));
    if (std::ssize(labels) != operand.rank()) {
      fail("the term \"{}\" does not fit {}", term, operand.type());
    }
    labelled.push_back({operand, labels});
  }
  return labelled;
}

/// `all` holds the labels of every operand.
Labels result_labels(const std::optional<std::string>& term, Labels all) {
  std::ranges::sort(all);
  if (!term) {
    Labels result = distinct(all);
    std::erase_if(result,
                  [&](int64_t label) { return label > 0 && std::ranges::count(all, label) > 1; });
    return result;
  }
  Labels result = parse_term(*term, all.empty() ? 0 : std::max<int64_t>(-all.front(), 0));
  if (distinct(result) != result || !parted(result, all).second.empty()) {
    fail("the result \"{}\" has a letter twice, or one that no input has", *term);
  }
  return result;
}

Value arranged(const Labelled& x, const Labels& labels) {
  Integers order;
  for (const int64_t label : labels) order.push_back(axis_of(x.labels, label));
  return std::ranges::is_sorted(order) ? x.value : x.value.transpose(order);
}

Shape sizes_of(const Labelled& x, const Labels& labels) {
  Shape sizes;
  for (const int64_t label : labels) sizes.push_back(x.value.dim(axis_of(x.labels, label)));
  return sizes;
}

/// Where a label repeats, takes the diagonal.
Labelled diagonal(const Labelled& x) {
  const Labels once = distinct(x.labels);
  if (once == x.labels) return x;
  x.value.expect_shape("an input with a repeated letter", sizes_of(x, x.labels));
  const Value value = tabulated({x.value}, sizes_of(x, once),
                                [&](Definition&, const Operands& in, const Index& at) {
                                  Index index;
                                  for (const int64_t label : x.labels)
                                    index.push_back(at[axis_of(once, label)]);
                                  return in[0](index);
                                });
  return {value, once};
}

Labelled sum_all_but(const Labelled& x, const Labels& needed) {
  const auto [kept, summed] = parted(x.labels, needed);
  if (summed.empty()) return x;
  Integers axes;
  for (const int64_t label : summed) axes.push_back(axis_of(x.labels, label));
  return {x.value.apply(ops::ReduceSum{{{axes, false}}}), kept};
}

/// Multiplies, and sums over the shared labels that are not `needed`.
Labelled contract(const Labelled& a, const Labelled& b, const Labels& needed) {
  const auto [shared, rows] = parted(a.labels, b.labels);
  const auto [batch, inner] = parted(shared, needed);
  const Labels columns = parted(b.labels, a.labels).second;
  // With the inner axes last, a size of 1 among them broadcasts against the other operand's.
  const auto as_matrices = [&](const Labelled& x, const Labels& outer, const Labelled& other) {
    Value value = arranged(x, joined_labels(joined_labels(batch, outer), inner));
    if (sizes_of(x, inner) != sizes_of(other, inner)) value = value.expand(sizes_of(other, inner));
    const Shape sizes = value.shape();
    Shape shape = sizes_of(x, batch);
    shape.push_back(element_count(sizes_of(x, outer)));
    shape.push_back(element_count({sizes.end() - std::ssize(inner), sizes.end()}));
    return value.reshape(shape);
  };
  const int64_t rank = std::ssize(batch) + 2;
  const Value first = as_matrices(a, rows, b);
  const Value second =
      as_matrices(b, columns, a)
          .transpose(joined_labels(axes_between(0, rank - 2), {rank - 1, rank - 2}));
  const Value product = inner.empty() ? first * second : matmul(first, second);
  Shape shape = product.shape();
  shape.resize(batch.size());
  for (const Dim& size : sizes_of(a, rows)) shape.push_back(size);
  for (const Dim& size : sizes_of(b, columns)) shape.push_back(size);
  return {product.reshape(shape), joined_labels(joined_labels(batch, rows), columns)};
}

}  // namespace

Value emit_einsum(const std::string& equation, const Values& operands) {
  std::string text = equation;
  std::erase(text, ' ');
  const size_t arrow = text.find("->");
  const std::vector<Labelled> inputs = label_operands(text.substr(0, arrow), operands);
  const auto labels_from = [&](size_t first) {
    Labels labels;
    for (size_t i = first; i < inputs.size(); ++i) labels = joined_labels(labels, inputs[i].labels);
    return labels;
  };
  const Labels result = result_labels(
      arrow == std::string::npos ? std::nullopt : std::optional(text.substr(arrow + 2)),
      labels_from(0));

  Labelled total = sum_all_but(diagonal(inputs[0]), joined_labels(result, labels_from(1)));
  for (size_t i = 1; i < inputs.size(); ++i) {
    const Labels needed = joined_labels(result, labels_from(i + 1));
    total = contract(total, sum_all_but(diagonal(inputs[i]), joined_labels(needed, total.labels)),
                     needed);
  }
  return arranged(total, result);
}

}  // namespace supple::onnx
