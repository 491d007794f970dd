#include "support/host/descriptor.h"

#include <unistd.h>

#include <cerrno>

namespace supple {

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

bool Descriptor::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    ssize_t written = ::write(number_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) return false;
    if (written > 0) bytes.remove_prefix(written);
  }
  return true;
}

}  // namespace supple
