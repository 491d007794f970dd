// cuBLAS takes bare GEMMs. A bias would cost it a launch, and is free in the kernel that follows.

#include "lowering/backends/offers.h"

namespace supple::backends {

Backend cublas() {
  const Pattern matmul{.function = vm::libraries::matmul,
                       .steps = {Pattern::Step{{ops::MatMul::name}}},
                       .takes_symbols = true,
                       .consider = consider_matmul};
  return {"cublas", "cuda", {matmul}, call_cost};
}

}  // namespace supple::backends
