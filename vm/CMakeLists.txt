find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

supple_layer(vm PUBLIC supple_support PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(supple_vm SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
target_compile_options(supple_vm PRIVATE $<$<CONFIG:Release>:-O2>)
