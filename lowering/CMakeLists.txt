supple_layer(lowering PUBLIC supple_transforms supple_vm PRIVATE lldELF lldCommon LLVM)
target_include_directories(supple_lowering SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
# g++ 12 gives this falsely for LLVM's own operator new, depending on what it inlines.
target_compile_options(supple_lowering PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-mismatched-new-delete>)
