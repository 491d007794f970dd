#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "vm/executable.h"
#include "vm/format/program.h"
#include "vm/state/store.h"

namespace supple::vm {

/// One tensor of a state. In memory, the axis along which it grows comes first.
struct StateValue {
  /// Until it has a value, it stands for zeros whose sizes the first call completes.
  bool is_set = false;
  /// In the model's order.
  std::vector<int64_t> shape;
  int64_t bytes = 0;
  StateStore::Buffer buffer;
  /// Gets the next value where that does not extend this one. The two then change places.
  StateStore::Buffer spare;
  /// What the running call has overwritten.
  StateStore::Buffer undo;
  /// The state's length when this tensor last got a new value.
  int64_t as_of = 0;
};

/// What a State holds. See there for what the functions do.
class StateContents {
 public:
  /// Claims the contents for one thread while it lives. Throws Error if another has them.
  class Claim {
   public:
    explicit Claim(StateContents& contents);
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() { contents_.is_claimed_.store(false, std::memory_order_release); }

    StateContents* operator->() const { return &contents_; }

   private:
    StateContents& contents_;
  };

  /// `device` is the executable's, or null on the CPU.
  StateContents(Executable executable, cuda::LoadedProgram* device, std::shared_ptr<Budget> budget,
                const std::map<std::string, Tensor>& initial = {});

  const Program& program() const { return executable_.program(); }
  StateStore& store() { return store_; }
  /// One for each of the program's state tensors.
  std::span<StateValue> values();
  /// The capacity that a buffer for that tensor gets.
  int64_t capacity_for(size_t tensor, int64_t bytes) const;

  std::unique_ptr<StateContents> copy();
  void reset();
  Tensor read(const std::string& name);
  int64_t length();
  void truncate(int64_t length);
  void reorder(std::span<const int64_t> rows, std::optional<int64_t> axis);

 private:
  /// What `reset` goes back to, on the host. Copies of a state share it.
  struct Initial {
    StateStore store;
    std::vector<StateValue> values;
  };

  size_t position_of(const std::string& name) const;
  void set_initial(const std::string& name, const Tensor& tensor);
  std::optional<int64_t> axis_of_rows(size_t tensor, std::optional<int64_t> given) const;

  Executable executable_;
  StateStore store_;
  std::vector<StateValue> values_;
  std::shared_ptr<Initial> initial_;
  std::atomic<bool> is_claimed_ = false;
};

/// That of the longest tensor that grows in place, or 0.
int64_t length_of(const Program& program, std::span<const StateValue> values);

/// Throws Error if the size overflows.
int64_t bytes_of(DType dtype, std::span<const int64_t> shape);

}  // namespace supple::vm
