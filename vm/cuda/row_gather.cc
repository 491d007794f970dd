#include "vm/cuda/row_gather.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

namespace supple::vm::cuda {
namespace {

constexpr int gather_threads = 128;
constexpr int64_t gather_blocks_per_multiprocessor = 16;

/// A block takes one row at a time, and each thread moves `unit` bytes at a time.
std::string gather_entry(int unit) {
  return fmt::format(R"(
.visible .entry gather_{unit}(.param .u64 destination, .param .u64 source, .param .u64 order,
    .param .u64 groups, .param .u64 source_rows, .param .u64 rows, .param .u64 row_bytes)
{{
  .reg .pred %p<2>;
  .reg .b32 %r<4>;
  .reg .b64 %rd<20>;
  ld.param.u64 %rd0, [destination];
  ld.param.u64 %rd1, [source];
  ld.param.u64 %rd2, [order];
  ld.param.u64 %rd3, [groups];
  ld.param.u64 %rd4, [source_rows];
  ld.param.u64 %rd5, [rows];
  ld.param.u64 %rd6, [row_bytes];
  mul.lo.s64 %rd7, %rd3, %rd5;
  mov.u32 %r0, %ctaid.x;
  cvt.u64.u32 %rd8, %r0;
  mov.u32 %r1, %nctaid.x;
  cvt.u64.u32 %rd9, %r1;
  mov.u32 %r2, %tid.x;
$next_row:
  setp.ge.s64 %p0, %rd8, %rd7;
  @%p0 bra $done;
  div.s64 %rd10, %rd8, %rd5;
  rem.s64 %rd11, %rd8, %rd5;
  mad.lo.s64 %rd12, %rd11, 8, %rd2;
  ld.global.u64 %rd13, [%rd12];
  mad.lo.s64 %rd14, %rd10, %rd4, %rd13;
  mad.lo.s64 %rd15, %rd14, %rd6, %rd1;
  mad.lo.s64 %rd16, %rd8, %rd6, %rd0;
  add.s64 %rd8, %rd8, %rd9;
  mul.wide.u32 %rd17, %r2, {unit};
$next_unit:
  setp.ge.s64 %p1, %rd17, %rd6;
  @%p1 bra $next_row;
  add.s64 %rd18, %rd15, %rd17;
  ld.global.u{bits} %r3, [%rd18];
  add.s64 %rd19, %rd16, %rd17;
  st.global.u{bits} [%rd19], %r3;
  add.s64 %rd17, %rd17, {stride};
  bra $next_unit;
$done:
  ret;
}}
)",
                     fmt::arg("unit", unit), fmt::arg("bits", 8 * unit),
                     fmt::arg("stride", unit * gather_threads));
}

}  // namespace

RowGatherKernel::RowGatherKernel(const Context& context) : context_(context) {
  const std::string ptx =
      ".version 7.0\n.target sm_50\n.address_size 64\n" + gather_entry(1) + gather_entry(4);
  Module module = nullptr;
  driver().load_module(&module, ptx.c_str(), 0, nullptr, nullptr);
  module_ = {context, module, driver().unload_module};
}

void RowGatherKernel::launch(Address destination, Address source, Address order,
                             const RowGather& sizes, Stream stream) const {
  Function function = nullptr;
  driver().get_function(&function, module_.get(),
                        sizes.row_bytes % 4 == 0 ? "gather_4" : "gather_1");
  RowGather own = sizes;
  std::array<void*, 7> parameters{&destination,     &source,   &order,        &own.groups,
                                  &own.source_rows, &own.rows, &own.row_bytes};
  const int64_t blocks = std::min(sizes.groups * sizes.rows,
                                  gather_blocks_per_multiprocessor * context_.multiprocessors());
  driver().launch(function, blocks, 1, 1, gather_threads, 1, 1, 0, stream, parameters.data(),
                  nullptr);
}

}  // namespace supple::vm::cuda
