#include "support/error.h"

#include <fmt/format.h>

// fmt/core.h only declares this, and Supple's formatters call it. Defining it once here keeps the
// far larger fmt/format.h out of the headers.
template fmt::appender fmt::formatter<fmt::string_view>::format(const fmt::string_view&,
                                                                fmt::format_context&) const;
