#pragma once

#include <atomic>
#include <memory>

#include "support/host/fork.h"
#include "vm/machine/machine.h"
#include "vm/machine/shared_executable.h"

namespace supple::vm {

/// What a VM holds, in one place however the VM is moved.
///
/// A child that was forked while another thread used the machine finds it half changed, so that it
/// can't even be freed. The child abandons it, and goes on with a new one.
class Instance {
 public:
  Instance(Executable shared, VMOptions chosen)
      : executable(std::move(shared)),
        options(std::move(chosen)),
        budget(std::make_shared<Budget>()) {
    if (options.memory_limit > 0) budget->limit = options.memory_limit;
    current = new_machine();
  }
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance() {
    if (!is_torn()) delete current.load();
  }

  Machine& machine() {
    if (is_torn()) {
      Machine* fresh = new_machine();
      fresh->take_settings_of(*current);
      current = fresh;
      in_use_by = 0;
    }
    return *current;
  }

  /// Marks the machine as in use until the end of the expression that calls it.
  class Use {
   public:
    explicit Use(Instance& instance) : instance_(instance), machine_(instance.machine()) {
      mark(process_generation());
    }
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() { mark(0); }

    Machine* operator->() const { return &machine_; }

   private:
    /// A fork sees this thread's stores in program order, as a signal handler would.
    void mark(uint64_t generation) {
      std::atomic_signal_fence(std::memory_order_seq_cst);
      instance_.in_use_by.store(generation, std::memory_order_relaxed);
      std::atomic_signal_fence(std::memory_order_seq_cst);
    }

    Instance& instance_;
    Machine& machine_;
  };
  Use use() { return Use(*this); }

  bool is_torn() const {
    const uint64_t user = in_use_by.load(std::memory_order_relaxed);
    return user != 0 && user != process_generation();
  }

  cuda::LoadedProgram* device() const { return executable.shared_->on_device(options.device); }

  Machine* new_machine() const {
    return new Machine(executable.program(), executable.shared_->kernels(), device(), budget,
                       options);
  }

  Executable executable;
  VMOptions options;
  std::shared_ptr<Budget> budget;
  std::atomic<Machine*> current;  ///< `cancel` reads it from any thread
  /// The generation of the process in which a thread is using the machine, or 0.
  std::atomic<uint64_t> in_use_by = 0;
};

}  // namespace supple::vm
