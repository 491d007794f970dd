// Edits lists of passes by name, and holds the process's standard pipeline.

#include "lowering/pipeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <mutex>

#include "lowering/standard_passes.h"
#include "support/host/fork.h"

namespace supple {
namespace {

struct Standard {
  ForkSafe<> mutex;
  Pipeline pipeline{standard_passes()};
};

Standard& the_standard() {
  static Standard instance;
  return instance;
}

std::string names_of(const std::vector<Pass>& passes, bool with_required) {
  std::vector<std::string> names;
  for (const Pass& pass : passes) {
    if ((with_required || !pass.required) && std::ranges::count(names, pass.name) == 0)
      names.push_back(pass.name);
  }
  return names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", "));
}

void check(const Pass& pass) {
  if (pass.name.empty() || pass.name.find(',') != std::string::npos)
    fail("a pass needs a name without commas, and not \"{}\"", pass.name);
  if (!pass.run) fail("the pass \"{}\" has nothing to run", pass.name);
}

}  // namespace

Pipeline Pipeline::standard() {
  const std::scoped_lock lock(the_standard().mutex);
  return the_standard().pipeline;
}

void edit_standard_pipeline(const std::function<void(Pipeline&)>& edit) {
  // An edit that throws leaves nothing behind, and one may itself ask for the standard pipeline.
  Pipeline edited = Pipeline::standard();
  edit(edited);
  const std::scoped_lock lock(the_standard().mutex);
  the_standard().pipeline = std::move(edited);
}

std::vector<Pass>::const_iterator Pipeline::find(const std::string& name) const {
  const auto found = std::ranges::find(passes_, name, &Pass::name);
  if (found == passes_.end())
    fail("there is no pass \"{}\"\nnote: the passes are {}", name, names_of(passes_, true));
  return found;
}

const Pass& Pipeline::operator[](const std::string& name) const { return *find(name); }

Pipeline Pipeline::until(const std::string& name) const {
  return Pipeline({passes_.begin(), find(name) + 1});
}

Pipeline& Pipeline::insert_before(const std::string& name, Pass pass) {
  check(pass);
  passes_.insert(find(name), std::move(pass));
  return *this;
}

Pipeline& Pipeline::insert_after(const std::string& name, Pass pass) {
  check(pass);
  passes_.insert(find(name) + 1, std::move(pass));
  return *this;
}

Pipeline& Pipeline::remove(const std::string& name) {
  const auto goes = [name](const Pass& pass) { return pass.name == name && !pass.required; };
  if (std::erase_if(passes_, goes) == 0) {
    fail("\"{}\" is not a pass that can be disabled\nnote: those are {}", name,
         names_of(passes_, false));
  }
  return *this;
}

Pipeline& Pipeline::replace(const std::string& name, const Pass& pass) {
  check(pass);
  find(name);
  // The arguments may lie within `passes_`.
  std::vector<Pass> edited = passes_;
  for (Pass& each : edited) {
    if (each.name != name) continue;
    each.name = pass.name;
    each.run = pass.run;
    each.summary = pass.summary;
  }
  passes_ = std::move(edited);
  return *this;
}

}  // namespace supple
