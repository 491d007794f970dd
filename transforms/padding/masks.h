#pragma once

#include <optional>
#include <vector>

#include "ir/definition.h"
#include "ir/function.h"

/// Tensors that may say how long each row of a padded batch really is.
namespace supple {

/// The input symbols of a batch of padded rows.
struct RowAxes {
  /// Without it there is one row.
  std::optional<Dim> batch;
  Dim length;

  Dim rows() const { return batch.value_or(1); }
  bool operator==(const RowAxes&) const = default;
};

/// One way in which a tensor might mark the padding. It either holds each row's length, or one
/// element for each position: `real` up to the row's length, and from there on `masked`.
struct Mask {
  enum class Kind : uint8_t {
    Flags,
    Additive,  ///< anything below `masked` counts as that too
    Lengths,
  };

  Var value;
  Kind kind = Kind::Flags;
  double real = 1;
  double masked = 0;

  /// Whether it marks a position as real, or as masked. It may do neither.
  Expr marks(bool as_real, const Operand& tensor, const RowAxes& axes, const Dim& row,
             const Dim& position) const;
};

/// The axes that some tensor which could be a mask has, with the likelier first.
std::vector<RowAxes> possible_row_axes(const Function& function);
/// The inputs that could be masks for those axes, and the bools that the function computes from its
/// inputs. Which of them are, the padding proof finds by what they do. Those that assume less come
/// first.
std::vector<Mask> possible_masks(const Function& function, const RowAxes& axes);

}  // namespace supple
