#include "lowering/llvm/native_code.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/Threading.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>

#include "lowering/llvm/emitter.h"

namespace supple {
namespace {

/// The schedules have vectorised and unrolled already, so what is left is to tidy up.
constexpr const char* cleanup_passes =
    "function(sroa,early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(licm),early-cse,simplifycfg)";

const llvm::Target& backend_for(const std::string& triple) {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
  });
  std::string problem;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (backend == nullptr) fail("LLVM can't generate code for {}: {}", triple, problem);
  return *backend;
}

bool has_feature(const Target& target, const char* feature) {
  return std::ranges::count(target.features, feature) > 0;
}

Target describe(const std::string& architecture, std::string cpu,
                std::vector<std::string> features) {
  Target target{architecture + "-unknown-linux-gnu", std::move(cpu), std::move(features)};
  if (has_feature(target, "avx512f")) {
    target.vector_bytes = 64;
    target.l2_cache_bytes = 1 << 20;
  } else if (has_feature(target, "avx")) {
    target.vector_bytes = 32;
  }
  if (has_feature(target, "avx512f") || has_feature(target, "neon")) target.vector_registers = 32;
  return target;
}

/// The baseline processor plus the listed features, so that the code needs nothing else.
std::unique_ptr<llvm::TargetMachine> create_machine(const Target& target) {
  std::string features = has_feature(target, "avx512f") ? "+evex512" : "";
  for (const std::string& feature : target.features) {
    features += (features.empty() ? "+" : ",+") + feature;
  }
  const char* baseline = target.triple.starts_with("x86_64") ? "x86-64" : "generic";
  return std::unique_ptr<llvm::TargetMachine>(
      backend_for(target.triple)
          .createTargetMachine(target.triple, baseline, features, {}, llvm::Reloc::PIC_));
}

void tidy(llvm::Module& module, llvm::TargetMachine& machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graphs;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graphs);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graphs, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, cleanup_passes));
  passes.run(module, modules);
}

std::string compile_kernel(const loops::Kernel& kernel, const Target& target,
                           llvm::TargetMachine& machine) {
  llvm::LLVMContext context;
  llvm::Module module(kernel.name, context);
  module.setTargetTriple(target.triple);
  module.setDataLayout(machine.createDataLayout());
  llvm::Function* function = KernelEmitter(kernel, module).emit();
  const std::string vector_bits = std::to_string(8 * target.vector_bytes);
  function->addFnAttr("tune-cpu", target.cpu);
  function->addFnAttr("prefer-vector-width", vector_bits);
  function->addFnAttr("min-legal-vector-width", vector_bits);
  tidy(module, machine);

  llvm::SmallString<0> object;
  llvm::raw_svector_ostream stream(object);
  llvm::legacy::PassManager code_generator;
  if (machine.addPassesToEmitFile(code_generator, stream, nullptr,
                                  llvm::CodeGenFileType::ObjectFile)) {
    fail("LLVM can't write object files for {}", target.triple);
  }
  code_generator.run(module);
  return std::string(object);
}

}  // namespace

Target find_target(const std::string& cpu) {
  if (cpu.empty()) {
    Target host = describe(host_architecture(), llvm::sys::getHostCPUName().str(), host_features());
    if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0)
      host.l2_cache_bytes = bytes;
    return host;
  }
  for (const std::string& architecture : {host_architecture(), {"x86_64"}, {"aarch64"}}) {
    const std::string triple = describe(architecture, "", {}).triple;
    auto subtarget = [&](const std::string& name) {
      return std::unique_ptr<llvm::MCSubtargetInfo>(
          backend_for(triple).createMCSubtargetInfo(triple, name, ""));
    };
    if (!subtarget("")->isCPUStringValid(cpu)) continue;
    const auto info = subtarget(cpu);
    std::vector<std::string> features = known_features(architecture);
    std::erase_if(features, [&](const std::string& f) { return !info->checkFeatures("+" + f); });
    return describe(architecture, cpu, features);
  }
  fail("unknown CPU \"{}\"; use one of LLVM's names, such as x86-64-v3, znver3 or neoverse-n1",
       cpu);
}

std::string build_library(const std::vector<loops::KernelRef>& kernels, const Target& target) {
  if (kernels.empty()) return {};
  std::vector<std::string> objects(kernels.size());
  std::atomic<size_t> next = 0;
  auto work = [&] {
    const auto machine = create_machine(target);
    for (size_t i = next++; i < kernels.size(); i = next++) {
      objects[i] = compile_kernel(*kernels[i], target, *machine);
    }
  };
  const size_t threads =
      std::min<size_t>(llvm::hardware_concurrency().compute_thread_count(), kernels.size());
  std::vector<std::future<void>> others;
  while (others.size() + 1 < threads) others.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& other : others) other.get();
  return link_library(objects);
}

}  // namespace supple
