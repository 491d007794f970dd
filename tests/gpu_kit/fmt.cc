// With -fkeep-inline-functions this defines what libfmt does, which Debian ships only as a shared
// library.

#undef FMT_SHARED
#define FMT_HEADER_ONLY
#include <fmt/format.h>
