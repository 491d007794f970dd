#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "arith/dim.h"

namespace supple {

/// One step in setting the scene for a proof.
struct Premise {
  enum class Kind : uint8_t {
    Fact,        ///< `condition` holds
    Index,       ///< `symbol` takes each value below `values[0]`
    Definition,  ///< `symbol` is the largest of `values`
    Inexact,     ///< `symbol` may never take some of the values that the premises allow it
  };
  Kind kind = Kind::Fact;
  Cond condition;
  Dim symbol;
  std::vector<Dim> values;

  /// All that it mentions.
  SymbolNames symbols() const;
  Premise substitute(const Substitution& replacements) const;
  bool operator==(const Premise&) const = default;
};

/// What a proof may rely on. Unlike an Analyzer, it only records, so adding is as cheap as copying.
/// A symbol that nothing introduces takes any value; the others are introduced before their uses.
class Premises {
 public:
  void assume(const Cond& fact);
  /// Introduces `index`, with `0 <= index < extent`.
  void declare_index(const Dim& index, const Dim& extent);
  /// Introduces `symbol` as a name for `value`. Unless the name starts with '$', expressions take
  /// it not to be negative, which is for the caller to prove of `value`.
  void define(const Dim& symbol, const Dim& value) { define_maximum(symbol, {value}); }
  /// Likewise, for the largest of one or more `values`.
  void define_maximum(const Dim& symbol, std::vector<Dim> values);
  /// Notes that more could be known of `symbol`, so a counterexample that involves it may be
  /// unreal.
  void mark_inexact(const Dim& symbol);
  void add(Premise premise);

  /// Oldest first.
  std::vector<Premise> list() const;
  /// Those that bear on `symbols`, directly or through each other. Oldest first.
  std::vector<Premise> about(const SymbolNames& symbols) const;

 private:
  struct Link;
  std::shared_ptr<const Link> newest_;
};

/// With neither member set, the question is open.
struct Verdict {
  bool proved = false;
  /// Values for all symbols of the premises and the goal. Evaluation has shown that they satisfy
  /// the former and not the latter.
  std::optional<SymbolValues> counterexample;
};

enum class Effort : uint8_t {
  Quick,  ///< leaves out a longer search and Z3, which may take a second to give up
  Full,
};

/// Whether `goal` holds for all values that satisfy `premises`. It knows far more of products and
/// quotients than an Analyzer does, and takes milliseconds.
Verdict decide(const Premises& premises, const Cond& goal, Effort effort = Effort::Full);

}  // namespace supple
