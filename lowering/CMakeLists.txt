find_package(LLVM 19.1 CONFIG REQUIRED HINTS /usr/lib/llvm-19)
find_package(LLD CONFIG REQUIRED HINTS ${LLVM_LIBRARY_DIR}/cmake/lld)

supple_layer(lowering PUBLIC supple_transforms supple_vm PRIVATE lldELF lldCommon LLVM)
target_include_directories(supple_lowering SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
