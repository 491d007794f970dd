// The module supple._compiler.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "frontends/onnx/model/external_data.h"
#include "frontends/text_file.h"
#include "lowering/backends/registry.h"
#include "lowering/compile.h"
#include "lowering/plugin.h"
#include "python/arrays.h"
#include "python/interrupts.h"
#include "python/ir/bindings.h"
#include "python/ir/convert.h"
#include "python/ir/functions.h"
#include "python/module.h"
#include "python/nn/bindings.h"
#include "tools/model_file.h"

namespace nb = nanobind;

namespace supple::python {
namespace {

namespace fs = std::filesystem;
using Bound = std::optional<int64_t>;

/// The arguments of one compile, which Python sets one by one.
struct Job {
  ImportOptions import;
  CompileOptions options;
  tools::SignatureOptions signature;
  std::optional<fs::path> shape_log;
  int64_t bucket_count = tools::default_bucket_count;
  std::optional<fs::path> hint_log;
  bool explains = false;
  std::vector<std::string> warnings;
  std::vector<std::string> performance_warnings;
  std::vector<std::string> remarks;
  std::optional<ProofReport> proof;

  Module read(const std::vector<tools::ModelSource>& sources) {
    import.warn = [this](const std::string& message) { warnings.push_back(message); };
    return tools::read_models(sources, import, signature);
  }

  /// `finish` is `compile` or `optimize`.
  template <class Result>
  Result run(const std::vector<tools::ModelSource>& sources,
             Result (*finish)(const Module&, const CompileOptions&)) {
    // Python's threads may run meanwhile, but the compiler makes no promise about two at once.
    static Turns compiling;
    const Turns::Held turn(compiling, "the compiler");
    options.on_proof = [this](const ProofReport& report) { proof = report; };
    options.warn = [this](const std::string& message) { performance_warnings.push_back(message); };
    if (explains)
      options.on_remark = [this](const Remark& remark) { remarks.push_back(remark.to_string()); };
    const Module model = read(sources);
    if (hint_log) tools::add_hints_from(*hint_log, model, options.ranges, options.size_hints);
    if (shape_log)
      tools::choose_buckets_from(*shape_log, bucket_count, model, options.ranges, options.buckets);
    return finish(model, options);
  }
};

nb::list to_strs(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_str(text));
  return list;
}

/// They refer to the bytes in `models`.
std::vector<tools::ModelSource> sources_of(const nb::dict& models) {
  std::vector<tools::ModelSource> sources;
  for (const auto [name, model] : models) {
    tools::ModelSource& source = sources.emplace_back();
    source.function = nb::cast<std::string>(name);
    source.built = as_module(model);
    if (nb::isinstance<nb::bytes>(model)) {
      const auto content = nb::borrow<nb::bytes>(model);
      source.bytes = {content.c_str(), content.size()};
    } else if (!source.built && !nb::try_cast(model, source.path)) {
      refuse("the model", "a path, bytes, an onnx.ModelProto, or a function of ir or nn.trace",
             model);
    }
  }
  return sources;
}

// The caller keeps the Python side of these passes alive, since a pass is copied without the GIL.

/// `edit` is an `ir.Pass`.
Pass pass_on_functions(const std::string& name, nb::handle edit) {
  const auto run = [edit](const Function& function, const PassContext& context) {
    const WithGil gil;
    const nb::list declined;
    const nb::object given =
        sleeping_at_exit([&] { return edit.attr("_apply")(FunctionHandle(function), declined); });
    for (const nb::handle remark : declined)
      context.remarks.declined(to_text(remark[0], "the node"), to_text(remark[1], "the reason"));
    return nb::cast<const FunctionHandle&>(given).function();
  };
  Pass pass(name, run);
  pass.changes_results = nb::cast<bool>(edit.attr("changes_results"));
  return pass;
}

/// `edit` takes text IR, and gives other text or None.
Pass pass_on_text(const std::string& name, nb::handle edit) {
  const auto run = [name, edit](const Function& function) {
    TextAndWeights parts = to_text_and_weights(function);
    {
      const WithGil gil;
      // A model's names need not be valid UTF-8, and must come back as they were.
      const nb::bytes bytes(parts.text.data(), parts.text.size());
      const nb::object before = bytes.attr("decode")("utf-8", "surrogateescape");
      const nb::object given = sleeping_at_exit([&] { return edit(before); });
      if (given.is_none()) return function;
      if (!nb::isinstance<nb::str>(given))
        fail("pass \"{}\" must return text or None, not {}", name, nb::inst_name(given).c_str());
      const nb::bytes text(given.attr("encode")("utf-8", "surrogateescape"));
      parts.text.assign(text.c_str(), text.size());
    }
    return with_context(fmt::format("the text from pass \"{}\"", name),
                        [&] { return from_text_and_weights(parts); });
  };
  return {name, run};
}

void define_pipeline(nb::module_& module) {
  const auto add = [](Pipeline& pipeline, const std::string& how, const std::string& place,
                      const std::string& name, nb::handle edit) {
    const Pass pass = edit.is_none()                ? Pass(Pipeline::standard()[name])
                      : nb::hasattr(edit, "_apply") ? pass_on_functions(name, edit)
                                                    : pass_on_text(name, edit);
    if (how == "last") {
      std::vector<Pass> passes = pipeline.passes();
      passes.push_back(pass);
      pipeline = Pipeline(std::move(passes));
    }
    if (how == "before") pipeline.insert_before(place, pass);
    if (how == "after") pipeline.insert_after(place, pass);
    if (how == "instead") pipeline.replace(place, pass);
  };
  nb::class_<Pipeline>(module, "Pipeline")
      .def(nb::init())
      .def_static("standard", &Pipeline::standard)
      .def("until", &Pipeline::until)
      .def("copy", [](const Pipeline& pipeline) { return pipeline; })
      .def("add", add, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("remove", [](Pipeline& pipeline, const std::string& name) { pipeline.remove(name); })
      .def("names", [](const Pipeline& pipeline) {
        nb::list names;
        for (const Pass& pass : pipeline.passes()) names.append(to_str(pass.name));
        return names;
      });
}

void define_job(nb::module_& module) {
  nb::class_<Job>(module, "Job")
      .def(nb::init())
      .def("set_shape",
           [](Job& job, const std::string& input, std::vector<std::string> dims) {
             job.import.shapes[input] = std::move(dims);
           })
      .def("trust_shapes", [](Job& job) { job.import.trust_shapes = true; })
      .def("set_constant",
           [](Job& job, const std::string& input, nb::handle value) {
             job.import.constants[input] =
                 view_as_tensor(dense_array(value), "input", input).clone();
           })
      .def("set_range",
           [](Job& job, const std::string& name, std::pair<Bound, Bound> range) {
             job.options.ranges[name] = {range.first, range.second};
           })
      .def("set_size_hint",
           [](Job& job, const std::string& name, std::vector<int64_t> sizes) {
             job.options.size_hints[name] = std::move(sizes);
           })
      .def("set_buckets",
           [](Job& job, std::map<std::string, std::vector<int64_t>> sizes, bool pad,
              std::map<std::string, double> pad_values, bool trust_padding) {
             job.options.buckets = {std::move(sizes), pad, std::move(pad_values), trust_padding};
           })
      .def(
          "set_target",
          [](Job& job, std::string target, std::optional<std::string> arch) {
            job.options.target = std::move(target);
            if (arch) job.options.arch = std::move(*arch);
          },
          nb::arg("target"), nb::arg("arch").none())
      .def(
          "set_offload",
          [](Job& job, std::optional<std::vector<std::string>> names, bool tf32) {
            job.options.offload = std::move(names);
            job.options.tf32 = tf32;
          },
          nb::arg("names").none(), nb::arg("tf32"))
      .def("set_quantize",
           [](Job& job, std::string format) { job.options.quantize = std::move(format); })
      .def("set_passes",
           [](Job& job, std::string cpu, bool prove, std::vector<std::string> disabled) {
             job.options.cpu = std::move(cpu);
             job.options.prove = prove;
             job.options.disabled_passes = std::move(disabled);
           })
      .def(
          "set_pipeline",
          [](Job& job, std::optional<Pipeline> pipeline, bool verify_each) {
            job.options.pipeline = std::move(pipeline);
            job.options.verify_each = verify_each;
          },
          nb::arg().none(), nb::arg())
      .def("add_tuning",
           [](Job& job, const fs::path& file) { job.options.tuning.push_back(file.string()); })
      .def("set_signature",
           [](Job& job, std::map<std::string, std::string> state, std::vector<std::string> outputs,
              bool zero_masked) {
             job.signature = {std::move(state), std::move(outputs), zero_masked};
           })
      .def_rw("shape_log", &Job::shape_log)
      .def_rw("bucket_count", &Job::bucket_count)
      .def_rw("hint_log", &Job::hint_log)
      .def_rw("explains", &Job::explains)
      .def_prop_ro("remarks", [](const Job& job) { return to_strs(job.remarks); })
      .def_prop_ro("performance_warnings",
                   [](const Job& job) { return to_strs(job.performance_warnings); })
      .def_prop_ro("warnings", [](const Job& job) { return to_strs(job.warnings); })
      .def("read",
           [](Job& job, const nb::dict& models) {
             const std::vector<tools::ModelSource> sources = sources_of(models);
             return from_module([&] {
               const InterruptibleWork work;
               return job.read(sources);
             }());
           })
      .def("optimize",
           [](Job& job, const nb::dict& models) {
             return from_module(job.run<Module>(sources_of(models), optimize));
           })
      .def("compile", [](Job& job, const nb::dict& models) {
        Compiled compiled{job.run<Executable>(sources_of(models), compile)};
        if (job.proof) compiled.proof = nb::cast(*job.proof, nb::rv_policy::copy);
        return compiled;
      });
}

void define_module(nb::module_& module) {
  nb::module_::import_("supple._runtime");  // for Executable and Error
  import_numpy();
  InterruptibleWork::find_main_thread();
  WithoutGil::watch_process();
  define_ir(module.def_submodule("ir"));
  define_nn(module.def_submodule("nn"));
  define_pipeline(module);
  define_job(module);
  static bool has_plugins = false;
  module.def("load_plugin", [](const fs::path& path) {
    has_plugins = true;
    load_plugin(path);
  });
  module.def("has_plugins", [] { return has_plugins; });
  module.def("backend_names", backend_names);
  module.def("data_locations", onnx::data_locations, nb::call_guard<WithoutGil>());
  auto describe = [](const ProofReport& report) { return to_str(report.to_string()); };
  nb::class_<ProofReport>(
      module, "ProofReport",
      "The outcome of `compile(prove=True)`, which proves memory safety for all sizes.")
      .def_ro("proved", &ProofReport::proved, "The number of proof obligations that were proved.")
      .def_ro("guarded", &ProofReport::guarded,
              "The number of obligations that hold because of a run-time check.")
      .def_prop_ro(
          "unknown", [](const ProofReport& report) { return to_strs(report.unknown); },
          "A description of each obligation that was neither proved nor refuted.")
      .def("__repr__", describe);
}

}  // namespace
}  // namespace supple::python

NB_MODULE(_compiler, module) { supple::python::define_module(module); }
