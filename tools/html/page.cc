#include "tools/html/page.h"

#include <map>
#include <set>

#include "ir/text.h"
#include "tools/html/graph.h"
#include "tools/json.h"

namespace supple::tools {
namespace {

constexpr std::string_view page_template =
#include <page_template.inc>
    ;

/// Turns formulas into the trees that the page's script evaluates, and notes their symbols.
class Trees {
 public:
  Json of(const std::string& formula) { return formula.empty() ? Json() : of(parse_dim(formula)); }
  const std::set<std::string>& symbols() const { return symbols_; }

 private:
  Json of(const Dim& dim) {
    symbols_.insert(dim.symbols().begin(), dim.symbols().end());
    if (dim.constant()) return *dim.constant();
    Json sum = Json::array({"sum", dim.constant_term()});
    for (const Term& term : dim.terms()) {
      Json product = Json::array({"product", term.coefficient});
      for (const Atom& factor : term.factors) product.push_back(of(factor));
      sum.push_back(product);
    }
    return sum;
  }

  Json of(const Atom& atom) {
    if (atom.kind() == Atom::Kind::Symbol) return atom.name();
    constexpr std::array names{"", "divide", "modulo", "min", "max", "select"};
    Json tree = Json::array({names.at(static_cast<size_t>(atom.kind()))});
    if (atom.kind() == Atom::Kind::Select) tree.push_back(of(atom.condition()));
    for (const Dim& operand : atom.operands()) tree.push_back(of(operand));
    return tree;
  }

  Json of(const Cond& condition) {
    if (const std::optional<bool> known = condition.constant()) return *known ? 1 : 0;
    constexpr std::array names{"", "", "nonNegative", "zero", "nonZero", "and", "or"};
    Json tree = Json::array({names.at(static_cast<size_t>(condition.kind()))});
    if (condition.kind() < Cond::Kind::And) {
      tree.push_back(of(condition.operand()));
    } else {
      for (const Cond& part : condition.parts()) tree.push_back(of(part));
    }
    return tree;
  }

  std::set<std::string> symbols_;
};

Json slider_for(const std::string& name, bool is_input, const vm::FunctionInfo& function,
                const Ranges& sizes) {
  constexpr int64_t usual_value = 32;
  constexpr int64_t usual_most = 512;
  const auto declared = std::ranges::find(function.ranges, name, &vm::SizeRange::symbol);
  const vm::SizeRange limits = declared == function.ranges.end() ? vm::SizeRange() : *declared;
  const Interval asked = sizes.contains(name) ? sizes.at(name) : Interval();
  const int64_t low = limits.low.value_or(0);
  const int64_t value =
      std::min(std::max(asked.high.value_or(asked.low.value_or(usual_value)), low),
               limits.high.value_or(INT64_MAX));
  return {{"name", name},
          {"fromData", !is_input},
          {"low", low},
          {"high", limits.high.value_or(std::max(usual_most, 2 * std::min(value, INT64_MAX / 2)))},
          {"isBounded", limits.high.has_value()},
          {"value", value}};
}

Json data_of(const vm::FunctionInfo& function, const std::string& title, const Ranges& sizes) {
  const vm::Outline& outline = function.outline;
  Trees trees;
  Json data{{"title", title},
            {"operations", trees.of(outline.cost.operations)},
            {"bytes", trees.of(outline.cost.bytes)}};
  for (const char* list : {"steps", "maxima", "buffers", "symbols"}) data[list] = Json::array();
  for (const vm::Step& step : outline.steps)
    data["steps"].push_back(step.origin.empty() ? step.name : step.name + ": " + step.origin);
  std::set<std::string> settled;
  for (const auto& [name, choices] : outline.maxima) {
    Json tree = Json::array({"max", 0});
    for (const std::string& choice : choices) tree.push_back(trees.of(choice));
    data["maxima"].push_back({{"name", name}, {"value", tree}});
    settled.insert(name);
  }
  for (const vm::ArenaBuffer& buffer : outline.buffers) {
    data["buffers"].push_back({{"type", buffer.type},
                               {"slot", buffer.slot},
                               {"offset", trees.of(buffer.offset)},
                               {"bytes", trees.of(buffer.bytes)},
                               {"first", buffer.first_step},
                               {"last", buffer.last_step}});
  }
  for (const vm::InputSymbol& input : vm::input_symbols(function.params)) {
    data["symbols"].push_back(slider_for(input.name, true, function, sizes));
    settled.insert(input.name);
  }
  for (const std::string& name : trees.symbols()) {
    if (!settled.contains(name))
      data["symbols"].push_back(slider_for(name, false, function, sizes));
  }
  return data;
}

/// No name can then end the script element that holds it.
std::string without_angles(const std::string& json) {
  std::string text;
  for (const char c : json)
    text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  return text;
}

}  // namespace

std::string html_page(const vm::FunctionInfo& function, const std::string& title,
                      const Ranges& sizes) {
  if (function.outline.steps.empty())
    fail("a file of format 1 does not hold its graph\nnote: compile the model again");
  const std::pair<std::string_view, std::string> parts[] = {
      {"<!-- graph -->", graph_as_svg(function.outline)},
      {"\"data goes here\"", without_angles(json_text(data_of(function, title, sizes)))}};
  std::string page;
  std::string_view rest = page_template;
  for (const auto& [mark, content] : parts) {
    const size_t at = rest.find(mark);
    (page += rest.substr(0, at)) += content;
    rest.remove_prefix(at + mark.size());
  }
  return page += rest;
}

}  // namespace supple::tools
