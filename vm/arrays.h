#pragma once

#include <memory>
#include <span>
#include <unordered_set>
#include <vector>

#include "vm/program.h"

/// What the VM's registers hold besides plain integers, and how that crosses a model's edge.
namespace supple::vm {

using Owner = std::shared_ptr<void>;

/// A register's content. An array's value is its length, and its owner is an ElementList.
struct Held {
  int64_t value = 0;
  Owner owner;
};

struct Element : Held {
  std::vector<int64_t> sizes;
};

/// The elements of all the arrays that grew from one another by appending. Each is a prefix.
using ElementList = std::vector<Element>;

Held empty_array();
std::span<const Element> elements_of(const Held& array);
/// `array` stays as it is, although the result shares its elements.
Held append(const Held& array, std::vector<Element> more);

/// The first `bytes` of `tensor` and then `more`. Where `tensor` came from here and nothing has
/// followed it yet, it is not copied.
Held extend(const Held& tensor, int64_t bytes, const void* more, int64_t more_bytes);

/// Refers to the caller's tensors. Throws Error unless they fit the port.
Held array_from(const Port& port, const Datum& input);

/// Makes outputs that share memory with nothing else, copying only where they would.
class OutputMaker {
 public:
  Tensor tensor(DType dtype, std::vector<int64_t> shape, const Held& held);
  Datum array(const Port& port, const Held& held);

 private:
  std::vector<Tensor> list(DType dtype, const Held& held);

  /// Most models have one output, which then needs no table.
  const void* first_given_ = nullptr;
  std::unordered_set<const void*> given_;
};

}  // namespace supple::vm
