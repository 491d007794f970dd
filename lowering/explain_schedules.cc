// Finds the GEMMs and convolutions that will not get a tiled schedule, and says why. A large one is
// a warning. It asks what cpu::schedule_compute and gpu::schedule_compute ask, and changes nothing.

#include <fmt/format.h>

#include "lowering/cpu/dot_products.h"
#include "lowering/cpu/few_rows/few_rows.h"
#include "lowering/cpu/schedules.h"
#include "lowering/gpu/schedules.h"
#include "lowering/passes.h"
#include "transforms/analysis/contractions.h"
#include "transforms/analysis/rare_forms.h"
#include "transforms/dataflow.h"

namespace supple {
namespace {

/// Tiles gain little unless each of M, N and K is above this. But a type without micro-kernels is
/// slow at any M.
constexpr double thin_gemm_side = 4;
/// Fewer multiply-adds take only microseconds either way.
constexpr double least_work_to_warn_of = 1 << 18;

bool gains_from_tiles(const Gemm& gemm, const SizeHints& hints) {
  const double m = hints.nominal(gemm.m);
  const double n = hints.nominal(gemm.n);
  const double k = hints.nominal(gemm.k);
  return (m > thin_gemm_side || !has_micro_kernels(gemm.dtype)) && n > thin_gemm_side &&
         k > thin_gemm_side && m * n * k * hints.nominal(gemm.batch) >= least_work_to_warn_of;
}

/// Empty if it is tiled.
std::string why_not_tiled(const ops::Compute& compute, const Gemm& gemm, const Sources& sources,
                          const Target& target, const SizeHints& hints) {
  if (!target.has_gpu() && cpu::match_dot_products(compute, sources, target)) return "";
  if (const auto few = target.has_gpu() ? std::nullopt : cpu::match_few_rows(compute, sources)) {
    if (few->kind == cpu::FewRows::Kind::Dots || few->is_in_chunks()) return "";
  }
  std::string_view mismatch;
  const auto contraction = match_contraction(compute.shape, compute.values, sources, &mismatch);
  if (!contraction) {
    if (has_micro_kernels(gemm.dtype)) return std::string(mismatch);
    return fmt::format("it sums in {}, and only f32, f64 and i32 have micro-kernels", gemm.dtype);
  }
  if (target.has_gpu())
    return gpu::can_tile(*contraction) ? ""
                                       : "only a CPU tiles sums in blocks and products of words";
  const cpu::Tile tile =
      cpu::choose_tile(target, contraction->dtype(), compute.shape[contraction->column_axis]);
  if (cpu::has_tiled_columns(*contraction, compute.shape, sources, tile)) return "";
  if (hints.nominal(gemm.m) <= cpu::most_streamed_rows &&
      cpu::when_streaming_pays(compute, sources))
    return "";
  return hints.nominal(gemm.m) <= thin_gemm_side ? "M is too small to repay packing B"
                                                 : "pack-weights has not packed B";
}

}  // namespace

void explain_schedules(const Function& function, const Target& target, const SizeHints& hints,
                       const Remarks& remarks, bool is_prepared) {
  const Dataflow flow(*function.body);
  const Remarks plain = remarks.with_outcome("runs as a plain loop nest");
  const Remarks slow =
      remarks.with_outcome("runs as a plain loop nest, often ten times slower than a tiled GEMM");
  for_each_binding(*function.body, [&](const Binding& binding) {
    const auto* whole = binding.op.as<ops::Compute>();
    if (whole == nullptr || whole->values.empty()) return;
    // The other form is the one for a few rows.
    const auto forms = cpu::split_forms(*whole);
    const ops::Compute& compute = forms && !target.has_gpu() ? forms->if_false : *whole;
    const std::optional<Gemm> gemm = find_gemm(compute.shape, compute.values);
    // A rare form's sums seldom run.
    if (!gemm || match_rare_form(compute.values)) return;
    const bool warns =
        gains_from_tiles(*gemm, hints) && (is_prepared || !has_micro_kernels(gemm->dtype));
    if (!warns && !remarks.wanted()) return;

    const Sources sources = sources_of(flow, binding.args);
    const std::string reason = why_not_tiled(compute, *gemm, sources, target, hints);
    if (reason.empty()) return;
    if (warns) {
      slow.warn(binding, reason);
    } else {
      plain.declined(binding, reason);
    }
  });
}

}  // namespace supple
