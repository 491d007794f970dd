#include "vm/state/store.h"

#include <cstring>

#include "vm/host/allocator.h"

namespace supple::vm {
namespace {

cuda::Address on_card(const std::byte* pointer) { return reinterpret_cast<cuda::Address>(pointer); }

void charge(Budget& budget, int64_t bytes) {
  int64_t taken = budget.state_bytes;
  do {
    if (bytes > budget.limit - taken) {
      fail("the VM's states need {} bytes, but the memory limit is {}",
           static_cast<uint64_t>(taken) + bytes, budget.limit);
    }
  } while (!budget.state_bytes.compare_exchange_weak(taken, taken + bytes));
}

}  // namespace

StateStore::Buffer& StateStore::Buffer::operator=(Buffer&& other) noexcept {
  std::swap(store_, other.store_);
  std::swap(data_, other.data_);
  std::swap(capacity_, other.capacity_);
  return *this;
}

StateStore::Buffer::~Buffer() {
  if (store_ == nullptr) return;
  store_->bytes_ -= capacity_;
  store_->budget_->state_bytes -= capacity_;
  if (data_ == nullptr) return;
  if (store_->device_ == nullptr) {
    host_allocator().free(data_, capacity_);
  } else {
    const cuda::Owned<cuda::Address> freed(store_->device_->context(), on_card(data_),
                                           cuda::driver().free);
  }
}

void StateStore::move_to(const std::shared_ptr<Budget>& budget) {
  if (budget == budget_) return;
  charge(*budget, bytes_);
  budget_->state_bytes -= bytes_;
  budget_ = budget;
}

StateStore::Buffer StateStore::allocate(int64_t bytes) {
  Buffer buffer;
  if (bytes == 0) return buffer;
  charge(*budget_, bytes);
  bytes_ += bytes;
  buffer.store_ = this;
  buffer.capacity_ = bytes;
  if (device_ == nullptr) {
    buffer.data_ = static_cast<std::byte*>(host_allocator().allocate(bytes));
    if (buffer.data_ == nullptr) fail("out of memory: cannot allocate {} bytes", bytes);
  } else {
    const cuda::Context::Scope scope(device_->context());
    buffer.data_ = reinterpret_cast<std::byte*>(
        cuda::allocate(device_->context(), bytes, "a state").release());
  }
  return buffer;
}

int64_t StateStore::with_room(int64_t bytes) const {
  constexpr int64_t least_room = 4096;
  if (bytes == 0 || bytes > INT64_MAX / 2) return bytes;
  // Under a limit, one tensor's room must not starve the others.
  if (budget_->limit != INT64_MAX) return bytes + bytes / 8;
  const int64_t capacity = bytes + bytes / 2 + least_room;
  // Each step reads all of it, which is faster from huge pages.
  return capacity < huge_page_bytes / 2 ? capacity : capacity + (-capacity & (huge_page_bytes - 1));
}

template <class Submit>
void StateStore::on_device(const Submit& submit) {
  const cuda::Context::Scope scope(device_->context());
  if (!stream_) stream_ = cuda::create_stream(device_->context(), cuda::stream_non_blocking);
  try {
    submit(stream_.get());
  } catch (...) {
    cuda::driver().synchronize.or_warn(stream_.get());
    throw;
  }
  cuda::driver().synchronize(stream_.get());
}

void StateStore::copy(std::byte* destination, const std::byte* source, int64_t bytes) {
  if (bytes == 0) return;
  if (device_ == nullptr) {
    std::memcpy(destination, source, bytes);
    return;
  }
  on_device([&](cuda::Stream stream) {
    cuda::driver().copy(on_card(destination), on_card(source), bytes, stream);
  });
}

void StateStore::upload(std::byte* destination, const std::byte* host, int64_t bytes) {
  if (device_ == nullptr || bytes == 0) return copy(destination, host, bytes);
  on_device([&](cuda::Stream stream) {
    cuda::driver().upload(on_card(destination), host, bytes, stream);
  });
}

void StateStore::download(std::byte* host, const std::byte* source, int64_t bytes) {
  if (device_ == nullptr || bytes == 0) return copy(host, source, bytes);
  on_device(
      [&](cuda::Stream stream) { cuda::driver().download(host, on_card(source), bytes, stream); });
}

void StateStore::zero(std::byte* destination, int64_t bytes) {
  if (bytes == 0) return;
  if (device_ == nullptr) {
    std::memset(destination, 0, bytes);
    return;
  }
  on_device(
      [&](cuda::Stream stream) { cuda::driver().fill(on_card(destination), 0, bytes, stream); });
}

void StateStore::gather_rows(std::span<const Gather> tensors, std::span<const int64_t> order) {
  if (tensors.empty()) return;
  if (device_ != nullptr) {
    const Buffer indices = allocate(static_cast<int64_t>(order.size_bytes()));
    upload(indices.data(), std::as_bytes(order).data(), indices.capacity());
    return on_device([&](cuda::Stream stream) {
      for (const auto& [destination, source, sizes] : tensors) {
        device_->row_gather().launch(on_card(destination), on_card(source), on_card(indices.data()),
                                     sizes, stream);
      }
    });
  }
  for (const auto& [destination, source, sizes] : tensors) {
    for (int64_t group = 0; group < sizes.groups; ++group) {
      for (int64_t row = 0; row < sizes.rows; ++row) {
        std::memcpy(destination + (group * sizes.rows + row) * sizes.row_bytes,
                    source + (group * sizes.source_rows + order[row]) * sizes.row_bytes,
                    sizes.row_bytes);
      }
    }
  }
}

}  // namespace supple::vm
