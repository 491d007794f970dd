#pragma once

#include <initializer_list>
#include <string>

namespace supple::vm::libraries {

/// A library that is opened at run time. It is never closed, since it may have threads of its own.
class SharedObject {
 public:
  /// Opens the first of these that loads. Throws Error, with the first one's cause, if none does.
  explicit SharedObject(std::initializer_list<const char*> names);

  /// Throws Error if there is no such symbol.
  void* address(const char* symbol) const;

 private:
  void* handle_ = nullptr;
  std::string name_;
};

}  // namespace supple::vm::libraries

/// A pointer to `function` in the SharedObject, of the type that the library's header declares.
#define SUPPLE_FIND(object, function) \
  reinterpret_cast<decltype(&::function)>((object).address(#function))
