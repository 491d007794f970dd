add_compile_options(-O0)

# Makes the program example_<name> of <name>.cc.
function(supple_example name)
  add_executable(example_${name} ${name}.cc)
  target_link_libraries(example_${name} PRIVATE ${ARGN})
endfunction()

supple_example(mlp Supple::frontends Supple::lowering)
supple_example(block_builder Supple::frontends Supple::lowering)
supple_example(onnx_lstm Supple::frontends Supple::lowering)
supple_example(tree_lstm Supple::frontends Supple::lowering)
supple_example(greedy_decoder Supple::frontends Supple::lowering)
supple_example(custom_backend Supple::lowering)
supple_example(deploy Supple::vm)
add_executable(example_smollm language/smollm.cc)
target_link_libraries(example_smollm PRIVATE Supple::compiler)

foreach(name mlp block_builder tree_lstm greedy_decoder custom_backend)
  add_test(NAME examples.${name} COMMAND example_${name})
endforeach()

add_subdirectory(research)
add_test(NAME examples.own_kernel COMMAND own_kernel)

if(TARGET gpu_sim)
  add_test(NAME examples.mlp_on_cuda COMMAND example_mlp cuda)
  add_test(NAME examples.own_kernel_on_cuda COMMAND own_kernel cuda)
  set_tests_properties(examples.mlp_on_cuda examples.own_kernel_on_cuda PROPERTIES
                       ENVIRONMENT LD_LIBRARY_PATH=$<TARGET_FILE_DIR:gpu_sim>)
endif()

add_test(NAME examples.onnx_lstm
         COMMAND example_onnx_lstm ${CMAKE_CURRENT_SOURCE_DIR}/demo/adder.onnx adder.supple)
add_test(NAME examples.deploy COMMAND example_deploy adder.supple)
set_tests_properties(examples.onnx_lstm PROPERTIES FIXTURES_SETUP saved_adder)
set_tests_properties(examples.deploy PROPERTIES FIXTURES_REQUIRED saved_adder)

add_executable(example_stream stream.c)
target_link_libraries(example_stream PRIVATE supple_runtime)
add_test(NAME examples.stream_compile
         COMMAND supple compile ${CMAKE_CURRENT_SOURCE_DIR}/stream.sir -o stream.supple)
add_test(NAME examples.stream COMMAND example_stream stream.supple)
set_tests_properties(examples.stream_compile PROPERTIES FIXTURES_SETUP saved_stream)
set_tests_properties(examples.stream PROPERTIES
                     FIXTURES_REQUIRED saved_stream PASS_REGULAR_EXPRESSION "latched: 001 11 1000")

add_test(NAME examples.deploy_needs_no_compiler COMMAND ldd $<TARGET_FILE:example_deploy>)
set_tests_properties(examples.deploy_needs_no_compiler PROPERTIES
                     FAIL_REGULAR_EXPRESSION "libLLVM;liblld;libz3;libprotobuf;libonnx")
