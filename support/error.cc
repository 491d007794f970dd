#include "support/error.h"

#include <fmt/format.h>

// The project's formatters build on this function. Before fmt 11, the light <fmt/core.h> only
// declares it.
#if FMT_VERSION < 110000
template fmt::format_context::iterator fmt::formatter<fmt::string_view>::format(
    const fmt::string_view&, fmt::format_context&) const;
#endif
