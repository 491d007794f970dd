// The primitives with which a user schedules a kernel by hand. Each edits the loop IR in place. For
// example, `split("i", 8)` and then `vectorize("i_inner", 8)`:
//
//   for i in n {             for i_outer in (n + 7)/8 {
//     BODY(i) }       =>       vector(8) for i_inner in 8 {
//                                if 8*i_outer + i_inner < n { BODY(8*i_outer + i_inner) } } }
//
// The guard is left out where the factor divides the extent. `reorder` checks its dependences at
// once, in dependences.cc. The other primitives mark a loop's kind, and `finish` proves that the
// marked loops are free of races, after finish.cc has given them their final form.

#include "transforms/schedule.h"

#include <fmt/format.h>

#include <bit>

#include "ir/loops/counts.h"
#include "ir/loops/rewrite.h"
#include "ir/verifier.h"
#include "transforms/proofs/accesses.h"
#include "transforms/proofs/obligations.h"
#include "transforms/schedule/dependences.h"
#include "transforms/schedule/finish.h"

namespace supple::loops {
namespace {

constexpr int64_t most_lanes = 64;
constexpr int64_t most_unrolled = 256;

/// A let between two loops would keep them from being reordered.
void inline_lets(Body& body) {
  for (size_t i = 0; i < body.size();) {
    if (const auto* let = body[i].as<LetIndex>()) {
      const Substitution value{{let->symbol.name(), let->value}};
      Body rest(body.begin() + i + 1, body.end());
      substitute(rest, value);
      body.erase(body.begin() + i, body.end());
      body.insert(body.end(), rest.begin(), rest.end());
      continue;
    }
    if (auto* loop = std::get_if<For>(&body[i])) inline_lets(loop->body);
    if (auto* branch = std::get_if<Branch>(&body[i])) {
      inline_lets(branch->if_true);
      inline_lets(branch->if_false);
    }
    ++i;
  }
}

/// Sinks a guard into the perfect loop nest that `body` is, so that the nest stays perfect.
Body guarded(const Cond& guard, Body body) {
  if (guard == Cond(true)) return body;
  if (body.size() == 1) {
    if (auto* loop = std::get_if<For>(body.data())) {
      // An extent may only make sense where the guard holds, but the iterations then do nothing.
      loop->body = guarded(guard, std::move(loop->body));
      return body;
    }
    if (const auto* inner = body[0].as<Branch>(); inner != nullptr && inner->if_false.empty())
      return guarded(guard && inner->condition, inner->if_true);
  }
  return {Branch{guard, std::move(body), {}}};
}

/// The perfect nest, guards aside, from `outermost` down to the last of the `wanted` loops.
Band band_from(const For& outermost, const std::vector<std::string>& wanted) {
  Band band;
  size_t found = 0;
  for (const For* loop = &outermost; loop != nullptr;) {
    band.loops.push_back({loop->index, loop->extent, loop->kind, loop->width, {}});
    found += std::ranges::count(wanted, loop->index.name());
    const Body* body = &loop->body;
    const auto only = [&] { return body->size() == 1 ? body->data() : nullptr; };
    while (only() != nullptr && only()->as<Branch>() != nullptr &&
           only()->as<Branch>()->if_false.empty()) {
      band.guard = band.guard && only()->as<Branch>()->condition;
      body = &only()->as<Branch>()->if_true;
    }
    if (found == wanted.size()) {
      band.body = *body;
      return band;
    }
    loop = only() != nullptr ? only()->as<For>() : nullptr;
  }
  fail("they do not lie directly within one another");
}

}  // namespace

Schedule::Schedule(Kernel kernel) : kernel_(std::move(kernel)) {
  verify(kernel_);
  kernel_.cost = cost_of(kernel_);
  kernel_.work = work_of(kernel_);
  inline_lets(kernel_.body);
  const std::vector<std::string> names = loops();
  for (const std::string& name : names) {
    if (std::ranges::count(names, name) > 1)
      fail("two loops of kernel {} are called {}, so a schedule can't name them", kernel_.name,
           name);
  }
  scratch_ = find_scratch(kernel_);
}

std::vector<std::string> Schedule::loops() const {
  std::vector<std::string> names;
  for_each_statement(kernel_.body, [&](const Stmt& statement) {
    if (const auto* loop = statement.as<For>()) names.push_back(loop->index.name());
  });
  return names;
}

Dim Schedule::extent(const std::string& loop) const { return Schedule(*this).find(loop).extent; }

For& Schedule::find(const std::string& loop) {
  For* found = nullptr;
  edit_statements(kernel_.body, [&](Stmt& statement) {
    auto* each = std::get_if<For>(&statement);
    if (each != nullptr && each->index.name() == loop) found = each;
  });
  if (found == nullptr) {
    fail("kernel {} has no loop {}\nnote: its loops are {}", kernel_.name, loop,
         fmt::join(loops(), ", "));
  }
  return *found;
}

For& Schedule::find_serial(const std::string& loop) {
  For& found = find(loop);
  if (found.kind != For::Kind::Serial)
    fail("the loop {} is already parallel, vectorized, unrolled or bound", loop);
  return found;
}

Schedule::Split Schedule::split(const std::string& loop, int64_t factor) {
  For& whole = find_serial(loop);
  if (factor < 1) fail("the loop {} can't be split by {}", loop, factor);
  std::set<std::string> taken;
  for (const Dim& each : proofs::symbols_of(kernel_)) taken.insert(each.name());
  const auto unused = [&](std::string name) {
    while (taken.contains(name)) name += "_";
    return symbol(name);
  };
  const Dim outer = unused(loop + "_outer");
  const Dim inner = unused(loop + "_inner");
  const Dim position = outer * factor + inner;
  substitute(whole.body, {{loop, position}});
  const Cond within = whole.extent % factor == 0 ? Cond(true) : lt(position, whole.extent);
  For tile{inner, factor, For::Kind::Serial, 0, guarded(within, std::move(whole.body))};
  whole = {outer, ceil_div(whole.extent, factor), For::Kind::Serial, 0, {std::move(tile)}};
  scratch_[outer.name()] = scratch_[inner.name()] = scratch_[loop];
  return {outer.name(), inner.name()};
}

void Schedule::reorder(const std::vector<std::string>& order) {
  for (const std::string& name : order) {
    find(name);
    if (std::ranges::count(order, name) > 1) fail("the loop {} is named twice", name);
  }
  if (order.size() < 2) return;
  with_context(fmt::format("cannot reorder {}", fmt::join(order, ", ")), [&] {
    const std::vector<std::string> all = loops();
    For& outermost = find(*std::ranges::find_first_of(all, order));
    const Band band = band_from(outermost, order);
    std::vector<size_t> places;
    auto next = order.begin();
    for (size_t i = 0; i < band.loops.size(); ++i) {
      const bool moves = std::ranges::count(order, band.loops[i].index.name()) > 0;
      const Dim index = moves ? symbol(*next++) : band.loops[i].index;
      places.push_back(std::ranges::find(band.loops, index, &For::index) - band.loops.begin());
    }
    check_reordering(kernel_, band, places, scratch_[band.loops.back().index.name()]);

    Body body = guarded(band.guard, band.body);
    for (size_t i = places.size(); i-- > 0;) {
      For loop = band.loops[places[i]];
      loop.body = std::move(body);
      body = {std::move(loop)};
    }
    outermost = std::get<For>(std::move(body[0]));
  });
}

void Schedule::share(const std::string& loop, For::Kind kind) {
  For& shared = find_serial(loop);
  for_each_statement(shared.body, [&](const Stmt& statement) {
    const auto* store = statement.as<Store>();
    if (store == nullptr || kernel_.buffers[store->buffer].role != Buffer::Role::Local ||
        scratch_[loop].contains(store->buffer))
      return;
    fail("the loop {} can't be shared between threads: {} may pass from one iteration to another",
         loop, kernel_.buffers[store->buffer].name);
  });
  shared.kind = kind;
}

void Schedule::parallel(const std::string& loop) { share(loop, For::Kind::Parallel); }

void Schedule::bind(const std::string& loop, Level level) {
  share(loop, level == Level::Blocks ? For::Kind::Blocks : For::Kind::Threads);
}

void Schedule::vectorize(const std::string& loop, int64_t width) {
  For& vector = find_serial(loop);
  if (width < 1 || width > most_lanes || !std::has_single_bit(static_cast<uint64_t>(width)))
    fail("a vector has a power of two of lanes, up to {}, and not {}", most_lanes, width);
  vector.kind = For::Kind::Vector;
  vector.width = width;
}

void Schedule::unroll(const std::string& loop) {
  For& unrolled = find_serial(loop);
  if (unrolled.extent.constant().value_or(INT64_MAX) > most_unrolled) {
    fail("the loop {} has {} iterations, too many to unroll\nnote: split it first", loop,
         unrolled.extent);
  }
  unrolled.kind = For::Kind::Unrolled;
}

KernelRef Schedule::finish() const {
  Kernel marked = kernel_;
  if (has_loop(marked.body, For::Kind::Threads) && !has_loop(marked.body, For::Kind::Blocks))
    marked.body = {For{symbol("_only_block"), 1, For::Kind::Blocks, 0, marked.body}};

  Kernel done = marked;
  if (done.schedule.empty()) done.schedule = "by hand";
  with_context("kernel " + done.name, [&] { form_launches(done.body); });
  peel_guards(done.body);
  verify(done);

  // The loops as they were marked are easier to reason about than their merged indices.
  proofs::Ledger ledger;
  proofs::prove_no_races(std::make_shared<const Kernel>(with_parallel_loop(marked)), ledger);
  if (!ledger.report().unknown.empty()) fail("cannot rule out: {}", ledger.report().unknown[0]);
  return std::make_shared<const Kernel>(std::move(done));
}

}  // namespace supple::loops
