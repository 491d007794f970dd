// Keeps the results that the user asks for, and indexes them as NumPy would.
//
//   "logits[:, -1]"     =>     return take(logits, axis=1, index=seq - 1) as logits
//   "present.*"         =>     every output whose name starts so
//
// hoist-slices then moves the indices back into the model.

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "ir/ops.h"
#include "ir/rewriter.h"
#include "transforms/outputs.h"
#include "transforms/passes.h"

namespace supple {
namespace {

/// Larger numbers lie beyond any axis, and sizes could overflow with them.
constexpr int64_t farthest_index = int64_t{1} << 48;

std::vector<std::string> split_at(std::string_view text, char separator) {
  std::vector<std::string> items(1);
  for (const char c : text) {
    if (c == separator) {
      items.emplace_back();
    } else {
      items.back() += c;
    }
  }
  for (std::string& item : items) {
    item.erase(0, item.find_first_not_of(' '));
    item.erase(item.find_last_not_of(' ') + 1);
  }
  return items;
}

int64_t integer_in(const std::string& text) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    fail("\"{}\" is no integer, slice or ellipsis", text);
  return std::clamp(number, -farthest_index, farthest_index);
}

ops::Slice slice_for(std::vector<std::string> numbers, int64_t axis, const Dim& size) {
  if (numbers.size() > 3) fail("a slice has at most two colons");
  numbers.resize(3);
  const int64_t step = numbers[2].empty() ? 1 : integer_in(numbers[2]);
  if (step == 0) fail("the step of a slice can't be 0");
  const Dim low = step > 0 ? 0 : -1;
  const Dim high = size + low;
  const auto bound = [&](const std::string& text, const Dim& usual) {
    if (text.empty()) return usual;
    const int64_t number = integer_in(text);
    return number < 0 ? max(size + number, low) : min(number, high);
  };
  const Dim start = bound(numbers[0], step > 0 ? low : high);
  const Dim stop = bound(numbers[1], step > 0 ? high : low);
  return {axis, start, max(ceil_div(step > 0 ? stop - start : start - stop, std::abs(step)), 0),
          step};
}

Var indexed(BlockBuilder& b, Var tensor, std::string_view index) {
  if (!tensor.is_tensor()) fail("only a tensor can be indexed");
  const std::vector<std::string> items = split_at(index, ',');
  const int64_t ellipses = std::ranges::count(items, "...");
  const int64_t spare = tensor.tensor().rank() - std::ssize(items) + ellipses;
  if (ellipses > 1) fail("an index can have only one ellipsis");
  if (spare < 0) fail("it has too many indices for {}", tensor.tensor());
  int64_t axis = 0;
  for (const std::string& item : items) {
    if (item == "...") {
      axis += spare;
      continue;
    }
    const Dim size = b.shape_of(tensor)[axis];
    if (const std::vector<std::string> numbers = split_at(item, ':'); numbers.size() > 1) {
      tensor = b.emit(slice_for(numbers, axis++, size), tensor);
    } else {
      const int64_t position = integer_in(item);
      b.check(position < 0 ? ge(size, -position) : gt(size, position),
              "index {} is out of range for size {}", {position, size});
      tensor = b.emit(ops::Take{axis, position < 0 ? size + position : position}, tensor);
    }
  }
  return tensor;
}

/// Where the index of `text` begins, if it has one.
size_t bracket_in(const std::string& text, const std::vector<std::string>& names) {
  const bool has_index = text.ends_with(']') && std::ranges::count(names, text) == 0;
  return has_index ? text.rfind('[') : std::string::npos;
}

/// A name may itself have brackets or stars, so one that is spelled out wins.
std::vector<size_t> outputs_named(const std::vector<std::string>& names, const std::string& text) {
  const std::string pattern = text.substr(0, bracket_in(text, names));
  if (const auto exact = std::ranges::find(names, pattern); exact != names.end())
    return {static_cast<size_t>(exact - names.begin())};
  std::vector<size_t> found;
  for (size_t i = 0; i < names.size(); ++i) {
    if (fnmatch(pattern.c_str(), names[i].c_str(), 0) == 0) found.push_back(i);
  }
  return found;
}

}  // namespace

Function select_outputs(const Function& function, const std::vector<std::string>& wanted) {
  if (wanted.empty()) return function;
  BlockBuilder b(function.name);
  const Vars all = Rewriter(b).inline_block(*function.body, copy_parameters(b, function));
  Vars results;
  std::vector<std::string> names;
  for (const std::string& text : wanted) {
    const size_t bracket = bracket_in(text, function.result_names);
    b.set_origin(fmt::format("output \"{}\"", text));
    with_context(b.origin(), [&] {
      const std::vector<size_t> outputs = outputs_named(function.result_names, text);
      if (outputs.empty()) {
        fail("there is no such output\nnote: the outputs are {}",
             fmt::join(function.result_names, ", "));
      }
      for (const size_t output : outputs) {
        const std::string& name = function.result_names[output];
        if (std::ranges::count(names, name) > 0) fail("\"{}\" is asked for twice", name);
        names.push_back(name);
        results.push_back(
            bracket == std::string::npos
                ? all[output]
                : indexed(b, all[output], text.substr(bracket + 1, text.size() - bracket - 2)));
      }
    });
  }
  return eliminate_dead_code(b.finish(results, names));
}

Module select_outputs(Module module, const std::vector<std::string>& wanted) {
  const std::vector<Function> functions = module.functions;
  const auto has = [](const Function& function, const std::string& text) {
    return !outputs_named(function.result_names, text).empty();
  };
  for (Function& function : module.functions) {
    std::vector<std::string> own = wanted;
    std::erase_if(own, [&](const std::string& text) {
      return !has(function, text) &&
             std::ranges::any_of(functions, [&](const Function& f) { return has(f, text); });
    });
    if (own.empty()) continue;
    std::set<std::string> chosen;
    for (const std::string& text : own) {
      for (const size_t output : outputs_named(function.result_names, text)) {
        const std::string& name = function.result_names[output];
        if (bracket_in(text, function.result_names) < text.size() &&
            std::ranges::count(module.state, name, &StateTensor::output) > 0) {
          fail("output \"{}\" feeds the state, so \"{}\" can't choose a part of it", name, text);
        }
        chosen.insert(name);
      }
    }
    for (const StateTensor& tensor : module.state) {
      if (result_named(function, tensor.output) && !chosen.contains(tensor.output))
        own.push_back(tensor.output);
    }
    function = select_outputs(function, own);
  }
  return module;
}

}  // namespace supple
