#pragma once

#include "support/host/file.h"
#include "vm/format/program.h"

namespace supple::vm {

// The layout of a .supple file. All numbers are little-endian.
//
//   magic         8 bytes: 0x89, "SUPPLE", 0x0a
//   version       u64
//   length        u64, of the whole file
//   description   the program's fields in turn; a string or list starts with its length, as u64
//   weights       the elements of each, starting at a multiple of 64 bytes
//   checksum      u64, XXH3 of all the bytes before it

/// Version 2 added calls of libraries, memory for each thread, and the outline. Version 3 added
/// several functions, and state. Every version is still read.
inline constexpr uint64_t format_version = 3;

/// The same program always gives the same bytes.
void write_program(const Program& program, const ByteSink& sink);

/// The weights refer to `file`, and keep it alive.
Program read_program(const SharedBytes& file);
/// The weights refer to a copy of `bytes`.
Program copy_program(std::string_view bytes);

}  // namespace supple::vm
