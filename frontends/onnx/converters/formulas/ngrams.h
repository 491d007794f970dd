#pragma once

#include "frontends/onnx/node.h"

namespace supple::onnx {

/// The converter of TfIdfVectorizer.
Value count_ngrams(Node& node);

}  // namespace supple::onnx
