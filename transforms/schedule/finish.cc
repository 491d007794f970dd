// Gives a hand-scheduled kernel its final form, in two steps.
//
// `form_launches` collapses each nest of loops that are bound to one level of a GPU into one loop.
// A block gets as many threads as its longest threads loop has iterations, or 128 for a loop that
// is symbolic or too long. Threads take the iterations in turn.
//
//   blocks for i in n {                blocks(32) for b in n*m {
//     blocks for j in m {        =>      let i = b/m   let j = b%m
//       threads for t in 32 ...          threads for t in 32 ...
//
// `peel_guards` hoists loop-invariant guards, and gives a vector or unrolled loop an unguarded
// version for full tiles. That doubles the loop's code.
//
//   vector(8) for j in 8 {             if i + 7 < n { vector(8) for j in 8 { BODY } }
//     if i + j < n { BODY } }    =>    else { vector(8) for j in 8 { if i + j < n { BODY } } }

#include "transforms/schedule/finish.h"

#include "ir/loops/rewrite.h"

namespace supple::loops {
namespace {

/// For a loop that is too long for a block, or whose extent is symbolic.
constexpr int64_t usual_threads = 128;

/// A perfect nest of loops of one kind.
struct Nest {
  explicit Nest(const For& outermost) : body(outermost.body) {
    indices = {outermost.index};
    extents = {max(outermost.extent, 0)};
    while (body.size() == 1 && body[0].as<For>() != nullptr &&
           body[0].as<For>()->kind == outermost.kind) {
      const For inner = *body[0].as<For>();
      for (const Dim& index : indices) {
        if (inner.extent.uses(index.name()))
          fail("the extent of the bound loop {} depends on {}", inner.index, index);
      }
      indices.push_back(inner.index);
      extents.push_back(max(inner.extent, 0));
      body = inner.body;
    }
  }

  Dim count() const { return element_count(extents); }
  Dim name(const char* role) const {
    return symbol(fmt::format("_{}_{}", role, indices[0].name()));
  }

  /// The body of the iteration with this row-major number.
  Body at(const Dim& number) const {
    Body statements;
    const Index position = unflatten(number, extents);
    for (size_t i = 0; i < indices.size(); ++i)
      statements.emplace_back(LetIndex{indices[i], position[i]});
    statements.insert(statements.end(), body.begin(), body.end());
    return statements;
  }

  Index indices;
  Shape extents;
  Body body;
};

/// Visits the outermost loops of a kind.
void edit_outermost(Body& body, For::Kind kind, const std::function<void(For&)>& edit) {
  for (Stmt& statement : body) {
    if (auto* loop = std::get_if<For>(&statement))
      loop->kind == kind ? edit(*loop) : edit_outermost(loop->body, kind, edit);
    if (auto* branch = std::get_if<Branch>(&statement)) {
      edit_outermost(branch->if_true, kind, edit);
      edit_outermost(branch->if_false, kind, edit);
    }
  }
}

For form_threads(const Nest& nest, int64_t threads) {
  const Dim thread = nest.name("thread");
  if (nest.count() == threads) return {thread, threads, For::Kind::Threads, 0, nest.at(thread)};
  const Dim turn = nest.name("turn");
  For turns{turn, ceil_div(nest.count() - thread, threads), For::Kind::Serial, 0,
            nest.at(turn * threads + thread)};
  return {thread, threads, For::Kind::Threads, 0, {std::move(turns)}};
}

For form_blocks(Nest nest) {
  if (!has_loop(nest.body, For::Kind::Threads))
    nest.body = {For{nest.name("only"), 1, For::Kind::Threads, 0, nest.body}};
  int64_t threads = 1;
  edit_outermost(nest.body, For::Kind::Threads, [&](const For& loop) {
    const int64_t wanted = Nest(loop).count().constant().value_or(INT64_MAX);
    threads = std::max(threads, wanted <= most_block_threads ? wanted : usual_threads);
  });
  edit_outermost(nest.body, For::Kind::Threads,
                 [&](For& loop) { loop = form_threads(Nest(loop), threads); });
  const Dim block = nest.name("block");
  return {block, nest.count(), For::Kind::Blocks, threads, nest.at(block)};
}

std::vector<Cond> conjuncts_of(const Cond& condition) {
  return condition.kind() == Cond::Kind::And ? condition.parts() : std::vector{condition};
}

Body under(const Cond& condition, Body body) {
  if (condition == Cond(true)) return body;
  return {Branch{condition, std::move(body), {}}};
}

Body peeled(For loop) {
  const auto* guard = loop.body.size() == 1 ? loop.body[0].as<Branch>() : nullptr;
  const bool is_shared = loop.kind == For::Kind::Parallel || loop.kind == For::Kind::Blocks ||
                         loop.kind == For::Kind::Threads;
  if (guard == nullptr || !guard->if_false.empty() || is_shared) return {std::move(loop)};

  Cond outside;
  Cond inside;
  Cond whole_tile;
  Cond left_in_whole_tile;
  for (const Cond& part : conjuncts_of(guard->condition)) {
    if (!part.uses(loop.index.name())) {
      outside = outside && part;
      continue;
    }
    inside = inside && part;
    // An upper bound holds in all iterations if it does in the last.
    const bool is_upper_bound =
        part.kind() == Cond::Kind::NonNegative &&
        part.operand().coefficient_of(loop.index.name()).value_or(0).constant().value_or(0) < 0;
    if (is_upper_bound && loop.kind != For::Kind::Serial) {
      whole_tile = whole_tile && part.substitute({{loop.index.name(), loop.extent - 1}});
    } else {
      left_in_whole_tile = left_in_whole_tile && part;
    }
  }
  const Body body = guard->if_true;
  For quick = loop;
  quick.body = under(left_in_whole_tile, body);
  loop.body = under(inside, body);
  if (whole_tile == Cond(true)) return under(outside, {std::move(quick)});
  return under(outside, {Branch{whole_tile, {std::move(quick)}, {std::move(loop)}}});
}

}  // namespace

void form_launches(Body& body) {
  edit_outermost(body, For::Kind::Blocks, [](For& loop) {
    // A loop that has a width was a complete launch already.
    if (loop.width == 0) loop = form_blocks(Nest(loop));
  });
}

void peel_guards(Body& body) {
  for (Stmt& statement : body) {
    if (auto* branch = std::get_if<Branch>(&statement)) {
      peel_guards(branch->if_true);
      peel_guards(branch->if_false);
    } else if (auto* loop = std::get_if<For>(&statement)) {
      peel_guards(loop->body);
      statement = peeled(*loop)[0];
    }
  }
}

}  // namespace supple::loops
