// The LLVM driver that the CPU and CUDA targets share. It runs a short cleanup pipeline (SROA, CSE,
// instcombine, LICM) and then code generation. Each kernel has its own module and context, so that
// kernels compile in parallel.

#include "lowering/llvm/backend.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/Threading.h>

#include <llvm/Linker/Linker.h>
#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>

#include "support/error.h"
#include "support/host/fork.h"
#include "support/interrupt.h"

namespace supple {
namespace {

constexpr const char* cleanup_passes =
    "function(sroa,early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(licm),early-cse,simplifycfg)";

std::unique_ptr<llvm::Module> empty_module(llvm::LLVMContext& context,
                                           const llvm::TargetMachine& machine) {
  auto module = std::make_unique<llvm::Module>("supple", context);
  module->setTargetTriple(machine.getTargetTriple().str());
  module->setDataLayout(machine.createDataLayout());
  return module;
}

}  // namespace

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

void tidy(llvm::Module& module, llvm::TargetMachine& machine, const std::string& first) {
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
  llvm::cantFail(
      builder.parsePassPipeline(passes, (first.empty() ? "" : first + ",") + cleanup_passes));
  passes.run(module, modules);
}

std::string generate(llvm::Module& module, llvm::TargetMachine& machine,
                     llvm::CodeGenFileType type) {
  llvm::SmallString<0> code;
  llvm::raw_svector_ostream stream(code);
  {
    llvm::legacy::PassManager generator;
    if (machine.addPassesToEmitFile(generator, stream, nullptr, type)) {
      fail("LLVM can't write such files for {}", module.getTargetTriple());
    }
    generator.run(module);
  }
  return std::string(code);
}

std::vector<std::string> make_each(
    size_t count, const std::function<std::unique_ptr<llvm::TargetMachine>()>& create_machine,
    const std::function<std::string(size_t, llvm::Module&, llvm::TargetMachine&)>& make) {
  std::vector<std::string> made(count);
  std::atomic<size_t> next = 0;
  auto work = [&] {
    std::unique_ptr<llvm::TargetMachine> machine;
    for (size_t i = next++; i < count; i = next++) {
      poll_interrupt();
      const ForkDelay llvm_in_use;
      if (!machine) machine = create_machine();
      llvm::LLVMContext context;
      made[i] = make(i, *empty_module(context, *machine), *machine);
    }
  };
  const size_t threads =
      std::min<size_t>(llvm::hardware_concurrency().compute_thread_count(), count);
  std::vector<std::future<void>> others;
  while (others.size() + 1 < threads) others.push_back(std::async(std::launch::async, work));
  try {
    if (count > 0) work();
  } catch (...) {
    next = count;  // the others stop after their present one
    throw;
  }
  for (std::future<void>& other : others) other.get();
  return made;
}

std::string list_together(
    size_t count, llvm::TargetMachine& machine, Listing listing,
    const std::function<void(size_t, llvm::Module&, llvm::TargetMachine&)>& fill) {
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> whole = empty_module(context, machine);
  for (size_t i = 0; i < count; ++i) {
    std::unique_ptr<llvm::Module> part = empty_module(context, machine);
    fill(i, *part, machine);
    if (llvm::Linker::linkModules(*whole, std::move(part))) internal_error("kernels clash");
  }
  if (listing == Listing::Assembly)
    return generate(*whole, machine, llvm::CodeGenFileType::AssemblyFile);
  std::string text;
  llvm::raw_string_ostream(text) << *whole;
  return text;
}

}  // namespace supple
