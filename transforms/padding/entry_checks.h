#pragma once

#include "ir/function.h"

namespace supple {

/// A function split in two. Both take its inputs, and running `checks` and then `rest` is
/// equivalent to running it.
struct EntryChecks {
  /// The checks that can be made before any real work. It has no results.
  Function checks;
  Function rest;
};

/// `checks` gets the checks on the inputs' sizes. It also gets those that only inspect integer
/// inputs, such as sequence lengths, and that still pass when the symbols `padded` grow. The latter
/// are removed from `rest`, where they would see the padding.
EntryChecks split_entry_checks(const Function& function, const SymbolNames& padded);

}  // namespace supple
