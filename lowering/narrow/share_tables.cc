// Makes lookups in a table read the packed weights of a GEMM that hold the same numbers, so that
// only one copy is stored. Language models tie their embeddings to their output layer in this way.
//
//   e = table[id, d]                                e = p[id / W, d, id % W]
//   y = sum(k, x[i, k] * p[j / W, k, j % W])   =>   y = sum(k, x[i, k] * p[j / W, k, j % W])
//
// It applies to a large constant that is read only through lookups: embeddings, or the scales and
// zero points of their blocks. It compares the elements themselves, and allows for what packing has
// done to them: K may be padded or in blocks, bytes may be shifted and in words, and 16-bit floats
// may be widened. It costs a strided read of each row that is looked up.

#include <algorithm>
#include <bit>

#include "ir/ops/core.h"
#include "ir/precision.h"
#include "lowering/narrow/substitute_constants.h"
#include "lowering/passes.h"
#include "transforms/analysis/access.h"
#include "transforms/analysis/constants.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// A constant of shape (panel, depth..., column in panel), whose columns are a table's rows. A
/// single panel needs no axis of its own.
class PackedTable {
 public:
  /// Nothing unless `panels` holds every element of `table`.
  static std::optional<PackedTable> find(const Tensor& table, const Tensor& panels) {
    PackedTable packed(table, panels);
    return packed.has_room() && packed.has_same_elements() ? std::optional(packed) : std::nullopt;
  }

  const Tensor& panels() const { return panels_; }

  /// What a load of the table gave, when its source has become the panels.
  Expr redirect(const Expr& read) const {
    const Index& at = read.index();
    const Dim k =
        flat_offset({at.begin() + 1, at.end()}, {table_.shape().begin() + 1, table_.shape().end()});
    Index index = unflatten(k / parts_, depth_);
    if (has_panel_axis_) index.insert(index.begin(), at[0] / width_);
    index.push_back(has_panel_axis_ ? at[0] % width_ : at[0]);
    const Expr element = load(panels_.dtype(), read.source(), index);
    if (!holds_bytes()) return cast(read.dtype(), element);

    Expr code = cast(DType::U32, element);
    if (parts_ > 1)
      code = call(Fn::ShiftRight, {code, cast(DType::U32, index_value(k % parts_ * 8))});
    return cast(read.dtype(), shift_ == 0 ? code : code + integer_literal(DType::U32, shift_));
  }

 private:
  PackedTable(const Tensor& table, const Tensor& panels)
      : table_(table),
        panels_(panels),
        rows_(table.shape()[0]),
        row_length_(table.size() / rows_),
        width_(panels.shape().back()),
        has_panel_axis_(width_ < rows_),
        depth_(panels.shape().begin() + (has_panel_axis_ ? 1 : 0), panels.shape().end() - 1),
        lines_(element_count(depth_).constant().value()),
        parts_(holds_bytes() ? size_of(panels.dtype()) : 1) {}

  bool holds_bytes() const {
    return is_integer(table_.dtype()) && size_of(table_.dtype()) == 1 &&
           is_integer(panels_.dtype()) && size_of(panels_.dtype()) <= 4;
  }

  bool has_room() const {
    return (!has_panel_axis_ || panels_.shape()[0] * width_ >= rows_) &&
           lines_ * parts_ >= row_length_;
  }

  bool has_same_elements() {
    if (holds_bytes()) {
      shift_ = static_cast<uint8_t>(table_.integer_at(0) - panels_.integer_at(0));
      return all_equal<uint8_t>([&](uint8_t code) { return static_cast<uint8_t>(code - shift_); });
    }
    if (is_half(table_.dtype()) && panels_.dtype() == DType::F32) {
      const auto widen = table_.dtype() == DType::F16 ? f16_to_float : bf16_to_float;
      std::vector<uint32_t> widened(UINT16_MAX + 1);
      for (size_t bits = 0; bits < widened.size(); ++bits)
        widened[bits] = std::bit_cast<uint32_t>(widen(bits));
      return all_equal<uint16_t>([&](uint16_t bits) { return widened[bits]; });
    }
    if (table_.dtype() != panels_.dtype()) return false;
    const auto same = [](auto bits) { return bits; };
    switch (size_of(table_.dtype())) {
      case 2: return all_equal<uint16_t>(same);
      case 4: return all_equal<uint32_t>(same);
      case 8: return all_equal<uint64_t>(same);
      default: return false;
    }
  }

  /// It stops at the first difference, which for unrelated constants comes at once.
  template <class Entry, class Pack>
  bool all_equal(const Pack& pack) const {
    // A few rows at a time use whole cache lines of both constants.
    constexpr int64_t most_rows = 16;
    const auto* entries = reinterpret_cast<const Entry*>(table_.data());
    const auto* packed = reinterpret_cast<const decltype(pack(Entry()))*>(panels_.data());
    for (int64_t row = 0, count = 0; row < rows_; row += count) {
      count = std::min({most_rows, rows_ - row, width_ - row % width_});
      const int64_t first = row / width_ * lines_ * width_ + row % width_;
      for (int64_t k = 0; k < row_length_; ++k) {
        const auto* line = packed + (first + k / parts_ * width_) * parts_ + k % parts_;
        for (int64_t i = 0; i < count; ++i) {
          if (pack(entries[(row + i) * row_length_ + k]) != line[i * parts_]) return false;
        }
      }
    }
    return true;
  }

  Tensor table_;
  Tensor panels_;
  int64_t rows_;
  int64_t row_length_;
  int64_t width_;
  bool has_panel_axis_;
  Shape depth_;
  /// How many elements of the panels a column has, and how many of the table's each of those holds.
  int64_t lines_;
  int64_t parts_;
  /// What packing has subtracted from each byte, modulo 256.
  uint8_t shift_ = 0;
};

bool is_only_looked_up(const Var& constant, const Dataflow& flow) {
  return std::ranges::all_of(flow.users(constant), [&](const Binding* user) {
    const auto* compute = user != nullptr ? user->op.as<ops::Compute>() : nullptr;
    if (compute == nullptr) return false;
    const Exprs looked_up = looked_up_loads(compute->values);
    return std::ranges::all_of(
        nodes_of_kind(compute->values, Expr::Kind::Load), [&](const Expr& read) {
          return user->args[read.source()] != constant || std::ranges::count(looked_up, read) > 0;
        });
  });
}

/// A function's large constants: the tables, or else the weights that may be panels.
std::vector<std::pair<Var, Tensor>> large_constants(const Function& function, bool tables) {
  const Dataflow flow(*function.body);
  std::vector<std::pair<Var, Tensor>> found;
  for_each_binding(*function.body, [&](const Binding& binding) {
    const auto* constant = binding.op.as<ops::Constant>();
    if (constant != nullptr && constant->value.rank() >= 2 &&
        constant->value.bytes() >= least_narrowed_elements &&
        is_only_looked_up(binding.results[0], flow) == tables) {
      found.emplace_back(binding.results[0], constant->value);
    }
  });
  return found;
}

SubstituteConstants find_packed_tables(const Function& function, const Module& module) {
  const auto tables = large_constants(function, true);
  SubstituteConstants found;
  if (tables.empty()) return found;
  for (const Function& packer : module.functions) {
    for (const auto& [unused, panels] : large_constants(packer, false)) {
      for (const auto& [table, elements] : tables) {
        if (found.contains(table)) continue;
        if (auto packed = PackedTable::find(elements, panels))
          found[table] = {packed->panels(), std::bind_front(&PackedTable::redirect, *packed)};
      }
    }
  }
  return found;
}

}  // namespace

Function share_tables(const Function& function, const Module& module) {
  const SubstituteConstants substitutes = find_packed_tables(function, module);
  if (substitutes.empty()) return function;
  // This leaves the panels defined twice, and a lookup may lie outside the GEMM's block.
  return share_constants(substitute_constants(function, substitutes));
}

}  // namespace supple
