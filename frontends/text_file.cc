#include "frontends/text_file.h"

#include "frontends/nn/safetensors.h"
#include "ir/text/weights.h"
#include "ir/verifier.h"
#include "support/checksum.h"
#include "support/host/file.h"
#include "support/wrong_files.h"

namespace supple {
namespace {

constexpr int64_t most_elements_in_text = 64;

std::filesystem::path weights_beside(std::filesystem::path path) { return path += ".safetensors"; }

std::string add_weight(const Tensor& tensor, nn::StateDict& weights) {
  const std::string_view bytes(reinterpret_cast<const char*>(tensor.data()), tensor.bytes());
  uint64_t hash = checksum_of(bytes) ^ checksum_of(tensor.to_string());
  for (;; ++hash) {
    const auto entry = weights.emplace(fmt::format("{:016x}", hash), tensor).first;
    if (entry->second.identical(tensor)) return entry->first;
  }
}

Module parse_and_verify(std::string_view text, const text::WeightNamed& weight_named) {
  Module module = text::parse_with_weights(text, weight_named);
  verify(module);
  return module;
}

nn::StateDict weights_if_readable(const std::filesystem::path& path) {
  try {
    return nn::read_safetensors(path);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

TextAndWeights to_text_and_weights(const Module& module) {
  TextAndWeights parts;
  parts.text = text::print_with_weights(module, most_elements_in_text, [&](const Tensor& weight) {
    return add_weight(weight, parts.weights);
  });
  return parts;
}

Function from_text_and_weights(const TextAndWeights& parts) {
  return text::only_function(parse_and_verify(parts.text, [&](const std::string& name) {
    if (!parts.weights.contains(name)) fail("there is no weight \"{}\"", name);
    return parts.weights.at(name);
  }));
}

void save_text(const Module& module, const std::filesystem::path& path) {
  const TextAndWeights parts = to_text_and_weights(module);
  // A pipe or a terminal has no place beside it.
  std::error_code unknown;
  const bool is_file = !exists(path, unknown) || is_regular_file(path, unknown);
  if (!is_file || parts.weights.empty()) return write_file(path, parts.text);
  // Until the text is replaced, the earlier one must still find its weights.
  nn::StateDict both = parts.weights;
  if (exists(path, unknown)) both.merge(weights_if_readable(weights_beside(path)));
  nn::write_safetensors(weights_beside(path), both);
  write_file(path, parts.text);
  if (both.size() > parts.weights.size())
    nn::write_safetensors(weights_beside(path), parts.weights);
}

Module load_module(const std::filesystem::path& path) {
  const std::string content = read_file(path);
  std::string_view text = content;
  constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
  if (text.starts_with(byte_order_mark)) text.remove_prefix(byte_order_mark.size());

  const std::filesystem::path beside = weights_beside(path);
  std::optional<nn::StateDict> weights;
  const auto weight_named = [&](const std::string& name) {
    if (std::error_code unknown; !weights && !exists(beside, unknown)) {
      fail("the weights belong in \"{}\", which is missing; `supple opt -o` writes both files",
           beside.string());
    }
    if (!weights) weights = nn::read_safetensors(beside);
    if (!weights->contains(name))
      fail("\"{}\" has no weight \"{}\": it belongs to another text", beside.string(), name);
    const Tensor& weight = weights->at(name);
    const bool is_aligned = reinterpret_cast<uintptr_t>(weight.data()) % tensor_alignment == 0;
    return is_aligned ? weight : weight.clone();
  };
  return with_context(path.string(), [&] {
    refuse_all_but_text(text);
    return parse_and_verify(text, weight_named);
  });
}

Function load_text(const std::filesystem::path& path) {
  const Module module = load_module(path);
  return with_context(path.string(), [&] { return text::only_function(module); });
}

}  // namespace supple
