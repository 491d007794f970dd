find_library(Z3_LIBRARY z3 REQUIRED)
supple_layer(arith PUBLIC supple_support PRIVATE ${Z3_LIBRARY} Threads::Threads)
