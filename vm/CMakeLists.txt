supple_layer(vm PUBLIC supple_support PRIVATE Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(supple_vm PRIVATE $<$<CONFIG:Release>:-O2>)
