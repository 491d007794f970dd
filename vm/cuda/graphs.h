#pragma once

#include <list>
#include <span>
#include <vector>

#include "vm/cuda/context.h"

namespace supple::vm::cuda {

/// Puts one piece of work on a stream, which may be capturing. Equal words must mean equal work.
using Issue = void (*)(std::span<const int64_t> words, Stream stream);

/// Work that is yet to be put on a stream.
class Recording {
 public:
  void add(Issue issue, std::span<const int64_t> words);
  void issue(Stream stream) const;
  bool empty() const { return entries_.empty(); }
  void clear();
  bool operator==(const Recording&) const = default;

 private:
  struct Entry {
    Issue issue;
    size_t words;
    bool operator==(const Entry&) const = default;
  };
  std::vector<Entry> entries_;
  std::vector<int64_t> words_;
};

/// Turns recordings that come again into CUDA graphs. Making a graph costs far more than the
/// launches that it saves, so that is left until a recording's second time.
class GraphCache {
 public:
  explicit GraphCache(const Context& context) : context_(context) {}

  void issue(const Recording& recording, Stream stream);
  void clear() { known_.clear(); }

 private:
  struct Known {
    Recording recording;
    Owned<GraphExec> graph;
  };

  Owned<GraphExec> capture(const Recording& recording);

  const Context& context_;
  /// It never runs anything. The caller's stream may be one that can't capture, such as the
  /// default.
  Owned<Stream> capturing_;
  std::list<Known> known_;  ///< the most recent first
};

}  // namespace supple::vm::cuda
