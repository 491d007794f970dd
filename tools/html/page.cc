#include "tools/html/page.h"

#include <map>
#include <set>

#include "ir/text.h"
#include "tools/html/steps.h"
#include "tools/json.h"
#include "transforms/offload/partition.h"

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

Json memory_plan_of(const vm::FunctionInfo& function, const Ranges& sizes) {
  const vm::Outline& outline = function.outline;
  Trees trees;
  Json data{{"operations", trees.of(outline.cost.operations)},
            {"bytes", trees.of(outline.cost.bytes)}};
  for (const char* list : {"maxima", "buffers", "symbols"}) data[list] = Json::array();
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

Json steps_of(const vm::Program& program, const vm::FunctionInfo& function,
              const CallProfile* profile) {
  constexpr std::array kinds{"input", "output", "work", "block"};
  const vm::Outline& outline = function.outline;
  const std::vector<std::vector<int32_t>> kernels = kernels_by_step(program, function);
  Json steps = Json::array();
  for (const vm::Step& step : outline.steps) {
    Json inputs = Json::array();
    for (const auto& [from, type] : step.inputs) inputs.push_back({{"step", from}, {"type", type}});
    std::vector<std::string> symbols;
    KernelProfile total;
    for (const int32_t kernel : kernels[steps.size()]) {
      symbols.push_back(program.kernels[kernel].symbol);
      if (profile == nullptr) continue;
      total.calls += profile->kernels[kernel].calls;
      total.seconds += profile->kernels[kernel].seconds;
    }
    steps.push_back({{"kind", kinds.at(static_cast<size_t>(step.kind))},
                     {"name", step.name},
                     {"detail", step.detail},
                     {"block", step.parent},
                     {"origins", nodes_in(step.origin, outline.nodes)},
                     {"inputs", inputs},
                     {"kernels", symbols},
                     {"calls", total.calls},
                     {"seconds", total.seconds}});
  }
  return steps;
}

std::vector<Remark> stored_remarks(const vm::FunctionInfo& function) {
  RemarkLog log;
  for (const auto& [origin, reason] : function.not_offloaded)
    log.add({"offload", {origin}, std::string(not_offloaded_outcome), reason});
  return log.grouped();
}

bool has_any_of(const vm::FunctionInfo& function, const std::string& origin) {
  return std::ranges::any_of(function.outline.nodes, [&](const vm::ModelNode& node) {
    return origin == node.origin || origin.starts_with(node.origin + ", ");
  });
}

/// A remark does not name its function, so those on the nodes of other functions are left out.
Json remarks_on(const vm::Program& program, const vm::FunctionInfo& function,
                const std::vector<Remark>& remarks) {
  RemarkLog own;
  for (const Remark& remark : remarks) {
    for (const std::string& origin : remark.nodes) {
      const auto has_it = [&](const vm::FunctionInfo& each) { return has_any_of(each, origin); };
      if (has_it(function) || std::ranges::none_of(program.functions, has_it))
        own.add({remark.pass, {origin}, remark.outcome, remark.reason, remark.is_warning});
    }
  }
  Json list = Json::array();
  for (const Remark& remark : own.grouped()) {
    Json subjects = Json::array();
    for (const std::string& origin : remark.nodes)
      subjects.push_back(nodes_in(origin, function.outline.nodes));
    list.push_back({{"pass", remark.pass},
                    {"outcome", remark.outcome},
                    {"reason", remark.reason},
                    {"isWarning", remark.is_warning},
                    {"subjects", subjects}});
  }
  return list;
}

Json data_of(const vm::Program& program, const vm::FunctionInfo& function,
             const PageContent& content) {
  if (function.outline.steps.empty())
    fail("a file of format 1 does not hold its graph\nnote: compile the model again");
  const bool is_profiled = content.profile && content.profile->call.function == function.name;
  const CallProfile* profile = is_profiled ? &*content.profile : nullptr;
  Ranges sizes = content.sizes;
  if (is_profiled) {
    for (const auto& [name, size] : profile->call.sizes) sizes.emplace(name, Interval{size, size});
  }
  Json types = Json::array();
  for (const vm::ModelNode& node : function.outline.nodes)
    types.push_back(Json::array({node.origin, node.types}));
  return {{"name", function.name},
          {"types", types},
          {"steps", steps_of(program, function, profile)},
          {"remarks",
           remarks_on(program, function, content.remarks.value_or(stored_remarks(function)))},
          {"profiledAt", is_profiled ? Json(profile->call.sizes) : Json()},
          {"memory", memory_plan_of(function, sizes)}};
}

/// No name can then end the script element that holds it.
std::string without_angles(const std::string& json) {
  std::string text;
  for (const char c : json)
    text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  return text;
}

}  // namespace

std::string html_page(const vm::Program& program, const PageContent& content) {
  Json data{{"title", content.title}, {"hasAllRemarks", content.remarks.has_value()}};
  for (const vm::FunctionInfo* function : content.functions)
    data["functions"].push_back(data_of(program, *function, content));
  constexpr std::string_view mark = "\"data goes here\"";
  std::string page(page_template);
  return page.replace(page.find(mark), mark.size(), without_angles(json_text(data)));
}

}  // namespace supple::tools
