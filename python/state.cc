#include "python/state.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "python/docstrings.h"
#include "python/gil.h"
#include "python/module.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace supple::python {
namespace {

State state_from(const VM& vm, nb::handle initial) {
  if (!initial.is_none() && !nb::hasattr(initial, "keys"))
    throw nb::type_error("the initial state must be a dict of arrays by input name");
  nb::dict arrays;
  if (!initial.is_none() &&
      sleeping_at_exit([&] { return PyDict_Update(arrays.ptr(), initial.ptr()); }) < 0) {
    throw nb::python_error();
  }
  std::vector<nb::object> dense;
  std::map<std::string, Tensor> tensors;
  for (const auto [key, value] : arrays) {
    if (!nb::isinstance<nb::str>(key))
      throw nb::type_error("the names of the state's tensors must be strings");
    const auto name = nb::cast<std::string>(key);
    tensors[name] = view_as_tensor(dense.emplace_back(dense_array(value)), "state", name);
  }
  const WithoutGil released;
  return vm.new_state(tensors);
}

template <class Action>
auto with_state(SharedState& shared, const Action& action) {
  const SharedState::Claim claim(shared);
  const WithoutGil released;
  return action(claim.state());
}

nb::list names_of(const SharedState& shared) {
  nb::list names;
  for (const std::string& name : shared.names()) names.append(to_str(name));
  return names;
}

nb::object read_one(SharedState& shared, const std::string& name) {
  return view_as_array(with_state(shared, [&](State& state) { return state.read(name); }), name);
}

nb::dict read_all(SharedState& shared) {
  const std::vector<std::string> names = shared.names();
  const std::vector<Tensor> tensors = with_state(shared, [&](State& state) {
    std::vector<Tensor> all;
    all.reserve(names.size());
    for (const std::string& name : names) all.push_back(state.read(name));
    return all;
  });
  nb::dict arrays;
  for (size_t i = 0; i < names.size(); ++i)
    arrays[to_str(names[i])] = view_as_array(tensors[i], names[i]);
  return arrays;
}

SharedState fork_of(SharedState& shared) {
  return SharedState(with_state(shared, [](State& state) { return state.copy(); }));
}

void reorder(SharedState& shared, nb::handle rows, std::optional<int64_t> axis) {
  const nb::object array = dense_array(rows);
  const Tensor given = view_as_tensor(array, "argument", "rows");
  if (given.rank() != 1 || (given.size() > 0 && !is_integer(given.dtype())))
    fail("rows must be a list of integers, but is {}", given);
  std::vector<int64_t> order(given.size());
  for (int64_t i = 0; i < given.size(); ++i) order[i] = given.integer_at(i);
  with_state(shared, [&](State& state) { state.reorder(order, axis); });
}

}  // namespace

SharedState::Claim::Claim(SharedState& shared) : shared_(shared) {
  if (std::exchange(shared.is_claimed_, true)) fail("the state is in use by another thread");
}

SharedState::SharedState(const VM& vm, nb::handle initial) : state_(state_from(vm, initial)) {}

void define_state(nb::module_& module) {
  nb::class_<SharedState>(module, "State", doc::state)
      .def("keys", names_of, "Lists the names of its tensors, which are those of their inputs.")
      .def("read", read_all, doc::read_state)
      .def("__getitem__", read_one, "name"_a, "Copies one tensor to a NumPy array, as `read` does.")
      .def(
          "__iter__", [](const SharedState& shared) { return nb::iter(names_of(shared)); },
          "Iterates over the names.")
      .def("copy", fork_of, "Makes a state that goes on from here on its own.")
      .def("__copy__", fork_of)
      .def("__deepcopy__", [](SharedState& shared, nb::handle /*memo*/) { return fork_of(shared); })
      .def(
          "reset",
          [](SharedState& shared) { with_state(shared, [](State& state) { state.reset(); }); },
          "Goes back to what `VM.new_state` gave.")
      .def_prop_ro(
          "length", [](SharedState& shared) { return SharedState::Claim(shared).state().length(); },
          "The size of the axis along which its tensors grow. Raises `Error` if none grows in "
          "place, or if they differ in it.")
      .def(
          "truncate",
          [](SharedState& shared, int64_t length) {
            SharedState::Claim(shared).state().truncate(length);
          },
          "length"_a, doc::truncate)
      .def("reorder", reorder, "rows"_a, "axis"_a = nb::none(), doc::reorder)
      .def("__repr__", [](const SharedState& shared) {
        const size_t count = shared.names().size();
        return fmt::format("<supple.State of {} tensor{}>", count, count == 1 ? "" : "s");
      });
}

}  // namespace supple::python
