#include "ir/verifier/gpu.h"

#include <set>

#include "ir/expr_rewrite.h"

namespace supple {
namespace {

using namespace loops;
using Role = Buffer::Role;

class GpuRules {
 public:
  explicit GpuRules(const Kernel& kernel) : kernel_(kernel) {}

  void verify_host(const Body& body) {
    for (const Stmt& statement : body) {
      const auto* loop = statement.as<For>();
      if (const auto* branch = statement.as<Branch>()) {
        verify_host(branch->if_true);
        verify_host(branch->if_false);
      } else if (loop != nullptr && loop->kind == For::Kind::Blocks) {
        verify_launch(*loop);
      } else if (statement.as<LetIndex>() == nullptr) {
        fail("only branches and lets may stand outside its blocks loops");
      }
    }
  }

 private:
  void verify_launch(const For& blocks) {
    threads_ = blocks.width;
    if (threads_ < 1 || threads_ > most_block_threads) {
      fail("a block has 1 to {} threads, not {}", most_block_threads, threads_);
    }
    shared_.clear();
    verify_device(blocks.body, nullptr);
    int64_t bytes = 0;
    for (const int64_t buffer : shared_) bytes += *kernel_.buffers[buffer].type.bytes().constant();
    if (bytes > most_shared_bytes) {
      fail("a block has {} bytes of shared memory, but may have {}", bytes, most_shared_bytes);
    }
  }

  /// `thread` is the index of the Threads loop around, if there is one.
  void verify_device(const Body& body, const Dim* thread) {
    for (const Stmt& statement : body) {
      if (const auto* loop = statement.as<For>()) verify_loop(*loop, thread);
      if (const auto* branch = statement.as<Branch>()) {
        verify_device(branch->if_true, thread);
        verify_device(branch->if_false, thread);
      }
      if (const auto* assign = statement.as<Assign>()) verify_loads(assign->value, thread);
      if (const auto* check = statement.as<CheckIndex>()) verify_loads(check->position, thread);
      if (const auto* store = statement.as<Store>()) verify_store(*store, thread);
    }
  }

  void verify_loop(const For& loop, const Dim* thread) {
    if (loop.kind == For::Kind::Parallel || loop.kind == For::Kind::Blocks) {
      fail("the loop {} can't be parallel within a block", loop.index);
    }
    if (loop.kind != For::Kind::Threads) return verify_device(loop.body, thread);
    if (thread != nullptr) fail("the threads loop {} lies within another", loop.index);
    if (loop.extent != threads_) {
      fail("the loop {} has {} threads, but its block has {}", loop.index, loop.extent, threads_);
    }
    verify_device(loop.body, &loop.index);
  }

  void verify_store(const Store& store, const Dim* thread) {
    const Buffer& buffer = kernel_.buffers[store.buffer];
    if (thread == nullptr) fail("a store to {} lies outside every threads loop", buffer.name);
    if (store.atomic) {
      const std::set allowed{Fn::Add, Fn::Multiply, Fn::Min, Fn::Max};
      if (!allowed.contains(*store.atomic) || buffer.role != Role::Output ||
          size_of(buffer.type.dtype) < 4) {
        fail("there is no atomic {} for {}", name_of(*store.atomic), buffer.name);
      }
    }
    verify_loads(store.value, thread);
    verify_access(store.buffer, store.offset, thread, false);
  }

  void verify_loads(const Expr& value, const Dim* thread) {
    for (const Expr& read : nodes_of_kind({value}, Expr::Kind::Load)) {
      verify_access(read.source(), read.index()[0], thread, true);
    }
  }

  void verify_access(int64_t position, const Dim& offset, const Dim* thread, bool is_load) {
    const Buffer& buffer = kernel_.buffers[position];
    if (buffer.role == Role::Shared) shared_.insert(position);
    if (buffer.role != Role::Private) return;
    const Shape& shape = buffer.type.shape;
    if (shape.size() != 2 || shape[0] != threads_ || thread == nullptr) {
      fail("{} needs one row for each of {} threads, and a threads loop", buffer.name, threads_);
    }
    const bool shuffles = is_load && shape[1] == 1 && threads_ % warp_threads == 0;
    if (offset.coefficient_of(thread->name()) != shape[1] && !shuffles) {
      fail("{}[{}] is not in the row of thread {}", buffer.name, offset, *thread);
    }
  }

  const Kernel& kernel_;
  int64_t threads_ = 0;
  std::set<int64_t> shared_;
};

}  // namespace

void verify_gpu_rules(const Kernel& kernel) {
  if (kernel.is_for_gpu()) return GpuRules(kernel).verify_host(kernel.body);
  bool needs_gpu = kernel.count(Role::Shared) + kernel.count(Role::Private) > 0;
  for_each_statement(kernel.body, [&](const Stmt& statement) {
    const auto* loop = statement.as<For>();
    const auto* store = statement.as<Store>();
    needs_gpu = needs_gpu || (loop != nullptr && loop->kind == For::Kind::Threads) ||
                (store != nullptr && store->atomic);
  });
  if (needs_gpu) fail("threads, atomic stores, and shared and private buffers need a blocks loop");
}

}  // namespace supple
