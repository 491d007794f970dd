#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "ir/kernel.h"

namespace supple::loops {

/// Rearranges the loops of a kernel, which are named by their indices. Extents may be symbolic.
/// It throws Error for a step that could change the results, other than by reordering a reduction.
class Schedule {
 public:
  struct Split {
    std::string outer;
    std::string inner;
  };
  enum class Level : uint8_t { Blocks, Threads };

  /// No two loops may have one name.
  explicit Schedule(Kernel kernel);

  /// The loops' names in program order, each before those nested in it.
  std::vector<std::string> loops() const;
  Dim extent(const std::string& loop) const;

  /// Splits a loop into `<loop>_outer` and, within it, `<loop>_inner` of `factor` iterations. A
  /// guard skips the iterations past the end.
  Split split(const std::string& loop, int64_t factor);
  /// Permutes the named loops into this order, outermost first. Other loops keep their positions.
  /// The loops must be in one perfect nest, guards aside.
  void reorder(const std::vector<std::string>& order);

  /// Shares the iterations between the threads of a CPU.
  void parallel(const std::string& loop);
  /// Runs `width` iterations at a time, which is a power of two up to 64.
  void vectorize(const std::string& loop, int64_t width);
  /// Unrolls a loop fully. Its extent must be a constant, up to 256.
  void unroll(const std::string& loop);
  /// Shares the iterations between the blocks of a GPU, or the threads of a block. Perfectly nested
  /// loops may be bound to the same level, and are then collapsed into one.
  void bind(const std::string& loop, Level level);

  /// Gives the scheduled kernel. Throws Error unless it is proved free of data races at all sizes.
  KernelRef finish() const;

 private:
  For& find(const std::string& loop);
  For& find_serial(const std::string& loop);
  void share(const std::string& loop, For::Kind kind);

  Kernel kernel_;
  /// For each loop, the local buffers that every iteration fills anew before it reads them.
  std::map<std::string, std::set<int64_t>> scratch_;
};

}  // namespace supple::loops
