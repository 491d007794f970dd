// The module supple._compiler.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "lowering/compile.h"
#include "python/arrays.h"
#include "python/module.h"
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
  std::optional<fs::path> shape_log;
  int64_t bucket_count = tools::default_bucket_count;
  std::vector<std::string> warnings;
  std::optional<ProofReport> proof;

  Executable run(const std::function<Function()>& read) {
    const nb::gil_scoped_release release;
    // Python's threads may run meanwhile, but the compiler makes no promise about two at once.
    static std::mutex compiling;
    const std::scoped_lock lock(compiling);
    import.warn = [this](const std::string& message) { warnings.push_back(message); };
    options.on_proof = [this](const ProofReport& report) { proof = report; };
    const Function model = read();
    if (shape_log)
      tools::choose_buckets_from(*shape_log, bucket_count, model, options.ranges, options.buckets);
    return compile(model, options);
  }
};

nb::list to_strs(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(to_str(text));
  return list;
}

void define_job(nb::module_& module) {
  nb::class_<Job>(module, "Job")
      .def(nb::init())
      .def("set_shape",
           [](Job& job, const std::string& input, std::vector<std::string> dims) {
             job.import.shapes[input] = std::move(dims);
           })
      .def("set_constant",
           [](Job& job, const std::string& input, nb::handle value) {
             job.import.constants[input] =
                 view_as_tensor(dense_array(value), "input", input).clone();
           })
      .def("set_range",
           [](Job& job, const std::string& name, std::pair<Bound, Bound> range) {
             job.options.ranges[name] = {range.first, range.second};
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
      .def("set_passes",
           [](Job& job, std::string cpu, bool prove, std::vector<std::string> disabled) {
             job.options.cpu = std::move(cpu);
             job.options.prove = prove;
             job.options.disabled_passes = std::move(disabled);
           })
      .def_rw("shape_log", &Job::shape_log)
      .def_rw("bucket_count", &Job::bucket_count)
      .def_prop_ro("warnings", [](const Job& job) { return to_strs(job.warnings); })
      .def("compile", [](Job& job, nb::handle model) {
        std::function<Function()> read;
        if (nb::isinstance<nb::bytes>(model)) {
          const auto content = nb::borrow<nb::bytes>(model);
          const std::string_view bytes(content.c_str(), content.size());
          read = [&job, bytes] { return import_onnx_bytes(bytes, job.import); };
        } else {
          read = [&job, path = nb::cast<fs::path>(model)] {
            return tools::read_model(path, job.import);
          };
        }
        Compiled compiled{job.run(read)};
        if (job.proof) compiled.proof = nb::cast(*job.proof, nb::rv_policy::copy);
        return compiled;
      });
}

void define_module(nb::module_& module) {
  nb::module_::import_("supple._runtime");  // for Executable and Error
  import_numpy();
  define_job(module);
  auto describe = [](const ProofReport& report) { return to_str(report.to_string()); };
  nb::class_<ProofReport>(module, "ProofReport", "What `prove=True` has shown, for all sizes.")
      .def_ro("proved", &ProofReport::proved, "How many obligations were proved.")
      .def_ro("guarded", &ProofReport::guarded, "How many hold given a check at run time.")
      .def_prop_ro(
          "unknown", [](const ProofReport& report) { return to_strs(report.unknown); },
          "A description of each that is neither proved nor refuted.")
      .def("__repr__", describe);
}

}  // namespace
}  // namespace supple::python

NB_MODULE(_compiler, module) { supple::python::define_module(module); }
