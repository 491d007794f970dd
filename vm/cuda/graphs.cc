#include "vm/cuda/graphs.h"

#include <algorithm>

namespace supple::vm::cuda {
namespace {

/// Two for each of the most variants that buckets give.
constexpr size_t most_known = 128;

}  // namespace

void Recording::add(Issue issue, std::span<const int64_t> words) {
  words_.insert(words_.end(), words.begin(), words.end());
  entries_.push_back({issue, words.size()});
}

void Recording::issue(Stream stream) const {
  std::span<const int64_t> rest = words_;
  for (const Entry& entry : entries_) {
    entry.issue(rest.first(entry.words), stream);
    rest = rest.subspan(entry.words);
  }
}

void Recording::clear() {
  entries_.clear();
  words_.clear();
}

void GraphCache::issue(const Recording& recording, Stream stream) {
  const auto known = std::ranges::find(known_, recording, &Known::recording);
  if (known == known_.end()) {
    recording.issue(stream);
    if (known_.size() == most_known) known_.pop_back();
    known_.push_front({recording});
    return;
  }
  known_.splice(known_.begin(), known_, known);
  if (!known->graph) known->graph = capture(recording);
  driver().launch_graph(known->graph.get(), stream);
}

Owned<GraphExec> GraphCache::capture(const Recording& recording) {
  if (!capturing_) capturing_ = create_stream(context_, stream_non_blocking);
  Graph captured = nullptr;
  driver().begin_capture(capturing_.get(), capture_mode_thread_local);
  try {
    recording.issue(capturing_.get());
  } catch (...) {
    if (driver().end_capture.attempt(capturing_.get(), &captured) == success) {
      driver().destroy_graph.or_warn(captured);
    }
    throw;
  }
  driver().end_capture(capturing_.get(), &captured);
  const Owned<Graph> graph(context_, captured, driver().destroy_graph);
  GraphExec instance = nullptr;
  driver().instantiate(&instance, graph.get(), 0);
  return {context_, instance, driver().destroy_graph_exec};
}

}  // namespace supple::vm::cuda
