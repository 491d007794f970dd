#pragma once

#include <functional>

#include "ir/text.h"

/// Text in which large constants are only named.
namespace supple::text {

/// Constants of more than `most_elements` get the name that `name_weight` gives them.
using NameWeight = std::function<std::string(const Tensor&)>;
std::string print_with_weights(const Module& module, int64_t most_elements,
                               const NameWeight& name_weight);

/// It throws Error for a name that it does not know.
using WeightNamed = std::function<Tensor(const std::string&)>;
Module parse_with_weights(std::string_view text, const WeightNamed& weight_named);
/// Throws Error if the text held more than that.
Function only_function(const Module& parsed);

}  // namespace supple::text
