#include "vm/host/shared_object.h"

#include <dlfcn.h>

#include "support/error.h"

namespace supple::vm::libraries {

SharedObject::SharedObject(std::initializer_list<const char*> names) {
  std::string cause;
  for (const char* name : names) {
    name_ = name;
    handle_ = dlopen(name, RTLD_NOW | RTLD_LOCAL);
    if (handle_ != nullptr) return;
    if (cause.empty()) cause = dlerror();
  }
  throw Error(cause);
}

void* SharedObject::address(const char* symbol) const {
  void* found = dlsym(handle_, symbol);
  if (found == nullptr) fail("{} lacks {}", name_, symbol);
  return found;
}

}  // namespace supple::vm::libraries
