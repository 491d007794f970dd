#pragma once

#include <vector>

#include "arith/dim.h"

namespace supple::interpreter {

/// Evaluates one index many times, without looking up its symbols by name.
class IndexPlan {
 public:
  /// It refers to the entries of `symbols`, which may change but not leave.
  IndexPlan(const Dim& index, const SymbolValues& symbols);

  int64_t value();

 private:
  struct Product {
    int64_t coefficient;
    std::vector<const int64_t*> factors;
  };
  struct Watched {
    const int64_t* now;
    int64_t then;
  };

  Dim index_;
  const SymbolValues* symbols_;
  std::vector<Product> products_;
  /// The terms that divide or choose. They are evaluated again once one of their symbols changes.
  Dim rest_;
  std::vector<Watched> watched_;
  int64_t rest_value_;
};

}  // namespace supple::interpreter
