#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "arith/dim/range.h"

/// The procedure behind `decide`.
namespace supple::prover {

/// Numbered from 1, so that what defines or bounds a variable is older than it.
using Variable = uint16_t;

/// A product of up to eight variables, 16 bits each, with the newest in the highest bits. Comparing
/// two as numbers is an order that multiplication preserves. 0 is the empty product.
using Monomial = unsigned __int128;

/// A polynomial over plain variables. A proof makes thousands, so unlike a Dim it has no atoms, no
/// names and no rules. Arithmetic throws Error on overflow.
class Poly {
 public:
  // NOLINTNEXTLINE(google-explicit-constructor): integers are polynomials
  Poly(int64_t value = 0) : constant_(value) {}
  static Poly of(Variable variable);

  bool is_constant() const { return terms_.empty(); }
  int64_t constant_term() const { return constant_; }
  Poly without_constant() const;
  /// The number of terms, the constant aside.
  size_t size() const { return terms_.size(); }
  int degree() const;
  /// 0 for a constant.
  Variable newest() const;
  /// Newest first.
  std::vector<Variable> variables() const;
  bool uses(Variable variable) const { return split(variable).first != 0; }
  /// The greatest common divisor of the terms' coefficients; 0 for a constant.
  int64_t content() const;
  /// The simplest polynomial that is at least 0 for the same integers.
  Poly tightened() const;
  bool has_terms_of(const Poly& other) const { return terms_ == other.terms_; }

  /// The `a` and `b` of `a * variable + b`, where `b` does not use the variable.
  std::pair<Poly, Poly> split(Variable variable) const;
  /// The `a` and `b` of `a * divisor + b`, where no term of `b` is a multiple of the divisor's
  /// first.
  std::pair<Poly, Poly> divide(const Poly& divisor) const;

  /// Wraps on overflow.
  int64_t evaluate(const int64_t* values) const;
  arith::Range range(std::span<const arith::Range> ranges) const;

  friend Poly operator+(const Poly& a, const Poly& b) { return a.plus(b, {0, 1}); }
  friend Poly operator-(const Poly& a, const Poly& b) { return a.plus(b, {0, -1}); }
  friend Poly operator-(const Poly& a) { return Poly() - a; }
  friend Poly operator*(const Poly& a, const Poly& b);
  bool operator==(const Poly&) const = default;
  size_t hash() const;

 private:
  struct Term {
    Monomial monomial;
    int64_t coefficient;

    bool operator==(const Term&) const = default;
  };

  /// This plus `other` times `factor`.
  Poly plus(const Poly& other, Term factor) const;
  /// `term` must follow those that are there.
  void append(Term term);
  Term first_term() const { return terms_.empty() ? Term{0, constant_} : terms_.front(); }

  /// In falling order.
  std::vector<Term> terms_;
  int64_t constant_;
};

struct PolyHash {
  size_t operator()(const Poly& poly) const { return poly.hash(); }
};

}  // namespace supple::prover
