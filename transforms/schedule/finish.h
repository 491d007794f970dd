#pragma once

#include "ir/kernel.h"

/// The last steps of a Schedule.
namespace supple::loops {

/// Merges the loops that were bound into Blocks and Threads loops of the form that a GPU takes.
void form_launches(Body& body);

/// Takes guards out of the loops that they don't depend on, and gives vector and unrolled loops a
/// version without them, for whole tiles.
void peel_guards(Body& body);

}  // namespace supple::loops
