#pragma once

namespace supple {

/// Moves a library that `dlopen` gave into the process's own memory, at the same addresses, so that
/// writing to its file no longer crashes the process. No thread may be running its code yet.
void detach_from_file(void* library);

}  // namespace supple
