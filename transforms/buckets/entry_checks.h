#pragma once

#include "ir/function.h"

namespace supple {

/// A function in two parts with its signature, which together do what it does.
struct EntryChecks {
  /// The checks that can be made before any real work. It has no results.
  Function checks;
  Function rest;
};

/// Checks on the sizes of the inputs go first. So do those that only inspect integer inputs, such
/// as the lengths of sequences, and that still pass when the symbols `padded` grow. These leave the
/// rest, where they would see the padding.
EntryChecks split_entry_checks(const Function& function, const SymbolNames& padded);

}  // namespace supple
