#include <algorithm>

#include "ir/block_builder.h"
#include "ir/limits.h"
#include "ir/text/parse_call.h"
#include "ir/text/syntax.h"

namespace supple::text {
namespace {

Shape with_varying_sizes(Shape sizes, const Shape& written) {
  for (size_t axis = 0; axis < std::min(sizes.size(), written.size()); ++axis) {
    if (written[axis] == varying_size()) sizes[axis] = varying_size();
  }
  return sizes;
}

Type with_varying_sizes(const Type& type, const Type& written) {
  Type result = with_sizes(type, with_varying_sizes(sizes_of(type), sizes_of(written)));
  auto* array = std::get_if<ArrayType>(&result);
  const auto* other = std::get_if<ArrayType>(&written);
  if (array != nullptr && other != nullptr && other->element &&
      std::ranges::count(other->element->shape, varying_size()) > 0) {
    array->element = other->element;
  }
  return result;
}

class FunctionParser {
 public:
  FunctionParser(Scanner& in, GraphNames names) : in_(in), names_(std::move(names)) {}

  Function function() {
    in_.expect("fn");
    builder_ = BlockBuilder(in_.name("the function's name"));
    in_.list("(", ")", [&] { in_.at(in_.position(), [&] { parameter(); }); });
    in_.expect("{");
    while (!at_word("return") && in_.peek() != "}") {
      statement();
      if (mismatch_) in_.fail_at(mismatch_->position, mismatch_->message);
    }
    return in_.at(in_.position(), [&] { return finish(); });
  }

 private:
  /// A name that gets a value. Its type is read once the value is there to compare with.
  struct Target {
    Token name;
    std::optional<size_t> type_position;
  };
  struct Mismatch {
    size_t position;
    std::string message;
  };

  void parameter() {
    const std::string name = in_.name("a parameter");
    in_.expect(":");
    if (array_form_named(in_.peek().text)) {
      const size_t start = in_.position();
      const Substitution known = names_.symbols;
      const Var array = builder_.parameter(name, std::get<ArrayType>(type(nullptr)));
      // Read again, now that there is a symbol for its length to name.
      names_.symbols = known;
      in_.seek(start);
      type(&array.type());
      names_.values[name] = array;
      return;
    }
    DimParser signature(in_, [&](const std::string& s) { return names_.symbols[s] = symbol(s); });
    names_.values[name] = builder_.parameter(name, signature.tensor_type());
  }

  Function finish() {
    in_.expect("return");
    Vars results;
    std::map<size_t, std::string> given;
    in_.rest_of_list("}", [&] {
      results.push_back(parse_value(in_, names_));
      if (in_.accept("as")) given[results.size() - 1] = in_.name("the result's name");
    });
    std::vector<std::string> names;
    for (size_t i = 0; i < results.size(); ++i) {
      names.push_back(given.contains(i) ? given[i] : default_result_name(i, results.size()));
    }
    return builder_.finish(results, names);
  }

  /// No word is reserved: one that starts a list of targets is a name.
  bool at_targets() const {
    const Token second = in_.peek_second();
    return in_.peek().is_name() && (second == ":" || second == "," || second == "=");
  }
  bool at_word(std::string_view word) const { return in_.peek() == word && !at_targets(); }

  Target target() {
    Target result{in_.peek()};
    in_.name("a name");
    if (in_.accept(":")) {
      result.type_position = in_.position();
      in_.name("a type");
      in_.skip_brackets();
    }
    return result;
  }

  void statement() {
    const size_t start = in_.position();
    // A loop's body is read more than once, but counts once.
    if (start > furthest_ && ++statements_ > limits::nodes)
      in_.fail_at(start, fmt::format("the function has over {} statements", limits::nodes));
    furthest_ = std::max(furthest_, start);
    std::vector<Target> targets;
    if (at_targets()) {
      do targets.push_back(target());
      while (in_.accept(","));
      in_.expect("=");
    }
    if (in_.peek() == "read_integer") return read_integer(targets);
    const Vars results = in_.at(in_.position(), [&] {
      if (in_.accept("if")) return branch();
      if (in_.accept("loop")) return loop();
      if (in_.accept("lambda")) return Vars{lambda()};
      if (in_.accept("match_shape")) return Vars{match_shape()};
      const ParsedCall call = parse_call(in_, names_);
      origin();
      return builder_.emit_all(call.op, call.args);
    });
    if (!targets.empty() && targets.size() != results.size()) {
      in_.fail_at(start, fmt::format("{} names for {} results", targets.size(), results.size()));
    }
    define(targets, results);
  }

  void origin() { builder_.set_origin(in_.accept("@") ? parse_string(in_) : ""); }

  void read_integer(const std::vector<Target>& targets) {
    in_.at(in_.next().position, [&] {
      if (targets.size() != 1 || targets[0].type_position) fail("read_integer names one symbol");
      in_.expect("(");
      const Var value = parse_value(in_, names_);
      std::optional<Dim> whole;
      if (in_.accept(",")) {
        in_.expect("part_of");
        in_.expect("=");
        whole = dims_.dim();
      }
      in_.expect(")");
      origin();
      define_symbol(targets[0].name,
                    whole ? builder_.read_part(value, *whole) : builder_.read_integer(value));
    });
  }

  Var match_shape() {
    in_.expect("(");
    const Var value = parse_value(in_, names_);
    in_.expect(",");
    const Shape pattern = shape_pattern(builder_.shape_of(value));
    in_.expect(")");
    origin();
    return builder_.match_shape(value, pattern);
  }

  Vars branch() {
    const Cond condition = dims_.cond();
    origin();
    const size_t if_true = skip_block();
    in_.expect("else");
    const size_t if_false = skip_block();
    const size_t end = in_.position();
    Vars results = builder_.if_else(
        condition, [&] { return block(if_true); }, [&] { return block(if_false); });
    in_.seek(end);
    return results;
  }

  Vars loop() {
    const Token index = in_.peek();
    in_.name("the loop's index");
    if (in_.peek() != "in" && in_.peek() != "while") in_.expected("`in` or `while`");
    const Dim trips = in_.accept("in") ? dims_.dim() : INT64_MAX;
    const bool conditional = in_.accept("while");
    std::vector<Target> targets;
    Vars initial;
    in_.list("(", ")", [&] {
      targets.push_back(target());
      in_.expect("=");
      initial.push_back(parse_value(in_, names_));
    });
    origin();
    const size_t start = in_.position();
    std::vector<Type> later;
    for (size_t i = 0; i < targets.size(); ++i)
      later.push_back(carried_type(targets[i], initial[i].type()));
    const std::optional<Mismatch> earlier = mismatch_;
    auto body = [&](const Dim& iteration, const Vars& carried) {
      mismatch_ = earlier;
      return block(start, [&] {
        define_symbol(index, iteration);
        define(targets, carried);
      });
    };
    return conditional ? builder_.loop_while(initial, body, trips, later)
                       : builder_.loop(trips, initial, body, later);
  }

  /// `initial`, with the sizes marked that the written type shows to change. What only later
  /// iterations run may be certain to fail at the first sizes.
  Type carried_type(const Target& target, const Type& initial) {
    if (!target.type_position) return initial;
    const Substitution known = names_.symbols;
    const Type unknown = map_own_dims(initial, [](const Dim&) { return varying_size(); });
    in_.seek(*target.type_position);
    const Type written = type(&unknown);
    // A name of the user's own stands for a size whether it changes or not.
    const bool is_printed = std::ranges::all_of(names_.symbols, [&](const auto& entry) {
      return known.contains(entry.first) || is_reserved_name(entry.first);
    });
    names_.symbols = known;
    return is_printed ? with_varying_sizes(initial, written) : initial;
  }

  /// The last parameter is the function itself, and its type is the signature.
  Var lambda() {
    std::vector<Target> targets;
    in_.list("(", ")", [&] { targets.push_back(target()); });
    origin();
    const size_t start = in_.position();
    if (targets.empty() || !targets.back().type_position)
      fail("the function's own type is missing");
    in_.seek(*targets.back().type_position);
    const Type own = type(nullptr);
    const auto* function = std::get_if<FunctionType>(&own);
    if (function == nullptr || function->signature->params.size() + 1 != targets.size()) {
      fail("{} is not the type of a function of {} parameters", to_string(own), targets.size() - 1);
    }
    const Signature& signature = *function->signature;
    return builder_.lambda(signature.params, signature.results, [&](const Var& self, Vars params) {
      params.push_back(self);
      return block(start, [&] { define(targets, params); });
    });
  }

  /// Gives where the block starts.
  size_t skip_block() {
    const size_t start = in_.position();
    if (in_.peek() != "{") in_.expected("`{`");
    in_.skip_brackets();
    return start;
  }

  /// Builds the block at `start`, in a scope whose first names `enter` defines.
  Vars block(size_t start, const std::function<void()>& enter = {}) {
    in_.seek(start);
    const Scanner::Nesting nesting(in_);
    const Substitution outer_symbols = names_.symbols;
    const size_t outer_values = defined_.size();
    if (enter) enter();
    in_.expect("{");
    while (!at_word("yield") && in_.peek() != "}") statement();
    in_.accept("yield");
    Vars results;
    in_.rest_of_list("}", [&] { results.push_back(parse_value(in_, names_)); });

    names_.symbols = outer_symbols;
    for (; defined_.size() > outer_values; defined_.pop_back())
      names_.values.erase(defined_.back());
    return results;
  }

  void define_symbol(const Token& name, const Dim& value) {
    if (names_.symbols.emplace(name.name(), value).second) return;
    in_.fail_at(name.position, fmt::format("the symbol {} is in use already", name.text));
  }

  void define(const std::vector<Target>& targets, const Vars& values) {
    const size_t resume = in_.position();
    for (size_t i = 0; i < targets.size(); ++i) {
      const auto& [name, type_position] = targets[i];
      if (!names_.values.emplace(defined_.emplace_back(name.name()), values[i]).second) {
        in_.fail_at(name.position, fmt::format("{} is defined twice", name.text));
      }
      if (!type_position) continue;
      in_.seek(*type_position);
      if (!type_fits(values[i].type()) && !mismatch_) {
        mismatch_ = {*type_position,
                     fmt::format("the type of {} is {}", name.text, to_string(values[i].type()))};
      }
    }
    in_.seek(resume);
  }

  /// Reads a size. A new name that stands alone there names `actual` from now on.
  Dim size_pattern(const Dim& actual) {
    const Token second = in_.peek_second();
    if (in_.peek().is_name() && (second == "," || second == "]" || second == ")")) {
      if (in_.accept(varying_size().name())) return varying_size();
      if (!is_placeholder_symbol(in_.peek().name()))
        names_.symbols.emplace(in_.peek().name(), actual);
    }
    return dims_.dim();
  }

  Shape shape_pattern(const Shape& actual) {
    Shape pattern;
    in_.list("[", "]", [&] {
      pattern.push_back(size_pattern(pattern.size() < actual.size() ? actual[pattern.size()] : 0));
    });
    return pattern;
  }

  /// Reads a type. New names in it stand for the sizes that `actual`, if given, has there.
  Type type(const Type* actual) {
    const Scanner::Nesting nesting(in_);
    if (in_.accept("fn")) return function_type();
    const Shape sizes = actual != nullptr ? sizes_of(*actual) : Shape();
    const std::optional<ArrayForm> form = array_form_named(in_.peek().text);
    if (!form) return TensorType{parse_dtype(in_), shape_pattern(sizes)};

    in_.next();
    in_.expect("(");
    ArrayType array{.form = *form};
    if (!in_.accept("none")) {
      const DType dtype = parse_dtype(in_);
      array.any_rank = in_.peek_second() == "*";
      if (array.any_rank) in_.skip_brackets();
      const auto* known = std::get_if<ArrayType>(actual);
      const Shape shape = known != nullptr && known->element ? known->element->shape : Shape();
      array.element = {dtype, array.any_rank ? Shape() : shape_pattern(shape)};
    }
    in_.expect(",");
    array.length = size_pattern(sizes.empty() ? 0 : sizes[0]);
    in_.expect(")");
    return array;
  }

  FunctionType function_type() {
    Signature signature;
    in_.expect("(");
    in_.rest_of_list("to", [&] { signature.params.push_back(type(nullptr)); });
    in_.rest_of_list(")", [&] { signature.results.push_back(type(nullptr)); });
    return {std::make_shared<const Signature>(std::move(signature))};
  }

  /// Reads a type, and tells whether it is `actual`.
  bool type_fits(const Type& actual) {
    const Type written = type(&actual);
    return builder_.facts().proves(fits(actual, written) && fits(written, actual));
  }

  Scanner& in_;
  BlockBuilder builder_;
  GraphNames names_;
  DimParser dims_{in_, [this](const std::string& name) { return names_.size(name); }};
  /// The names of the values in scope, other than parameters, oldest first.
  std::vector<std::string> defined_;
  /// The first type that was not as written. It may yet be, in a later trial of a loop's body.
  std::optional<Mismatch> mismatch_;
  size_t statements_ = 0;
  size_t furthest_ = 0;
};

}  // namespace

Function parse_function(Scanner& in, const GraphNames& names) {
  return FunctionParser(in, names).function();
}

}  // namespace supple::text
