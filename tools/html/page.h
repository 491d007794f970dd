#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tools/reports/profile.h"
#include "transforms/buckets.h"
#include "transforms/remarks.h"
#include "vm/format/program.h"

namespace supple::tools {

struct PageContent {
  std::string title;
  /// The page opens on the one that was profiled, or else on the first.
  std::vector<const vm::FunctionInfo*> functions;
  /// The sliders start at the upper ends.
  Ranges sizes;
  /// Without these, the page has only the remarks that an executable keeps.
  std::optional<std::vector<Remark>> remarks;
  std::optional<CallProfile> profile;
};

/// A page that needs no other file.
std::string html_page(const vm::Program& program, const PageContent& content);

}  // namespace supple::tools
