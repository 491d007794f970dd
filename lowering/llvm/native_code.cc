// Compiles a model's host kernels to native code: an object file for each, which link.cc joins. It
// also describes a CPU as a Target. Code is generated for the baseline processor plus the Target's
// features, so that list is all that the executable requires.

#include "lowering/llvm/native_code.h"

#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <algorithm>

#include "lowering/llvm/backend.h"
#include "lowering/llvm/emitter.h"
#include "support/host/fork.h"

namespace supple {
namespace {

Target describe(const std::string& architecture, std::string cpu,
                std::vector<std::string> features) {
  Target target{architecture + "-unknown-linux-gnu", std::move(cpu), std::move(features)};
  if (target.has_feature("avx512f")) {
    target.vector_bytes = 64;
    target.l2_cache_bytes = 1 << 20;
  } else if (target.has_feature("avx")) {
    target.vector_bytes = 32;
  }
  if (target.has_feature("avx512f") || target.has_feature("neon")) target.vector_registers = 32;
  return target;
}

/// The baseline processor plus the listed features, so that the code needs nothing else.
std::unique_ptr<llvm::TargetMachine> create_machine(const Target& target) {
  std::string features = target.has_feature("avx512f") ? "+evex512" : "";
  for (const std::string& feature : target.features) {
    features += (features.empty() ? "+" : ",+") + feature;
  }
  const char* baseline = target.triple.starts_with("x86_64") ? "x86-64" : "generic";
  return std::unique_ptr<llvm::TargetMachine>(
      backend_for(target.triple)
          .createTargetMachine(target.triple, baseline, features, {}, llvm::Reloc::PIC_));
}

void emit_kernel(const loops::Kernel& kernel, const Target& target, llvm::Module& module,
                 llvm::TargetMachine& machine) {
  llvm::Function* function = KernelEmitter(kernel, module, target).emit();
  const std::string vector_bits = std::to_string(8 * target.vector_bytes);
  function->addFnAttr("tune-cpu", target.cpu);
  function->addFnAttr("prefer-vector-width", vector_bits);
  function->addFnAttr("min-legal-vector-width", vector_bits);
  tidy(module, machine);
}

}  // namespace

Target find_target(const std::string& cpu) {
  const ForkDelay llvm_in_use;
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

std::string build_native_code(const std::vector<loops::KernelRef>& kernels, const Target& target) {
  if (kernels.empty()) return {};
  return link_objects(make_each(
      kernels.size(), [&] { return create_machine(target); },
      [&](size_t i, llvm::Module& module, llvm::TargetMachine& machine) {
        emit_kernel(*kernels[i], target, module, machine);
        return generate(module, machine, llvm::CodeGenFileType::ObjectFile);
      }));
}

std::string list_native_code(const std::vector<loops::KernelRef>& kernels, const Target& target,
                             Listing listing) {
  const ForkDelay llvm_in_use;
  return list_together(kernels.size(), *create_machine(target), listing,
                       [&](size_t i, llvm::Module& module, llvm::TargetMachine& machine) {
                         emit_kernel(*kernels[i], target, module, machine);
                       });
}

}  // namespace supple
