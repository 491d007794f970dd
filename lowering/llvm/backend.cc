#include "lowering/llvm/backend.h"

#include <llvm/IR/LegacyPassManager.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Support/Threading.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>

#include "support/error.h"

namespace supple {
namespace {

constexpr const char* cleanup_passes =
    "function(sroa,early-cse<memssa>,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(licm),early-cse,simplifycfg)";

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
    const auto machine = create_machine();
    for (size_t i = next++; i < count; i = next++) {
      llvm::LLVMContext context;
      llvm::Module module("supple", context);
      module.setTargetTriple(machine->getTargetTriple().str());
      module.setDataLayout(machine->createDataLayout());
      made[i] = make(i, module, *machine);
    }
  };
  const size_t threads =
      std::min<size_t>(llvm::hardware_concurrency().compute_thread_count(), count);
  std::vector<std::future<void>> others;
  while (others.size() + 1 < threads) others.push_back(std::async(std::launch::async, work));
  if (count > 0) work();
  for (std::future<void>& other : others) other.get();
  return made;
}

}  // namespace supple
