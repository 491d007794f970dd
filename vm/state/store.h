#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <utility>

#include "vm/cuda/loaded_program.h"
#include "vm/memory/budget.h"

namespace supple::vm {

/// The memory of one state, on the host or on a device. It is apart from a VM's, since a state may
/// move between VMs and outlive them. No work is under way on it between calls, or between these
/// functions.
class StateStore {
 public:
  /// It must not outlive its store.
  class Buffer {
   public:
    Buffer() = default;
    Buffer(Buffer&& other) noexcept { *this = std::move(other); }
    Buffer& operator=(Buffer&& other) noexcept;
    ~Buffer();

    std::byte* data() const { return data_; }
    int64_t capacity() const { return capacity_; }

   private:
    friend class StateStore;
    StateStore* store_ = nullptr;
    std::byte* data_ = nullptr;
    int64_t capacity_ = 0;
  };

  /// `device` is null for the host, and otherwise outlives the store.
  StateStore(cuda::LoadedProgram* device, std::shared_ptr<Budget> budget)
      : device_(device), budget_(std::move(budget)) {}
  StateStore(const StateStore&) = delete;
  StateStore& operator=(const StateStore&) = delete;

  cuda::LoadedProgram* device() const { return device_; }
  const std::shared_ptr<Budget>& budget() const { return budget_; }
  /// Counts its buffers against that budget from now on, if they fit.
  void move_to(const std::shared_ptr<Budget>& budget);

  /// Throws Error if the budget or the machine has too little memory.
  Buffer allocate(int64_t bytes);
  /// The capacity for a tensor of `bytes` that grows.
  int64_t with_room(int64_t bytes) const;

  void copy(std::byte* destination, const std::byte* source, int64_t bytes);
  void upload(std::byte* destination, const std::byte* host, int64_t bytes);
  void download(std::byte* host, const std::byte* source, int64_t bytes);
  void zero(std::byte* destination, int64_t bytes);

  struct Gather {
    std::byte* destination;
    const std::byte* source;
    cuda::RowGather sizes;
  };
  void gather_rows(std::span<const Gather> tensors, std::span<const int64_t> order);

 private:
  template <class Submit>
  void on_device(const Submit& submit);

  cuda::LoadedProgram* device_;
  std::shared_ptr<Budget> budget_;
  int64_t bytes_ = 0;
  cuda::Owned<cuda::Stream> stream_;  ///< made on first use
};

}  // namespace supple::vm
