#pragma once

#include <nanobind/nanobind.h>

#include "vm/executable.h"

/// What the two native modules share. They are apart so that running a model does not load the
/// compiler's libraries.
namespace supple::python {

/// Python's `Executable`.
struct Compiled {
  Executable executable;
  nanobind::object proof = nanobind::none();
};

/// A model's names, and so the messages that quote them, need not be valid UTF-8.
inline nanobind::str to_str(std::string_view text) {
  return nanobind::steal<nanobind::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

}  // namespace supple::python
