find_package(GTest REQUIRED)
include(GoogleTest)

# Makes the program <folder>_tests of the *_test.cc files below tests/<folder>.
function(supple_tests folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*_test.cc)
  add_executable(${folder}_tests ${sources})
  target_compile_options(${folder}_tests PRIVATE -O0)
  target_link_libraries(${folder}_tests PRIVATE ${ARGN} GTest::gmock_main)
  gtest_discover_tests(${folder}_tests DISCOVERY_MODE PRE_TEST)
endfunction()

file(GLOB harness_sources CONFIGURE_DEPENDS harness/*.cc)
add_library(test_harness STATIC ${harness_sources})
target_link_libraries(test_harness PUBLIC supple_ir GTest::gmock)

add_subdirectory(gpu_kit)
add_subdirectory(gpu_sim)

supple_tests(support supple_support)
supple_tests(vm supple_vm)
supple_tests(arith supple_arith)
supple_tests(ir test_harness)
supple_tests(frontends supple_frontends test_harness)
supple_tests(transforms supple_transforms test_harness)
supple_tests(lowering supple_lowering supple_frontends test_harness)
target_sources(vm_tests PRIVATE vm/allocations.cc)
target_sources(lowering_tests PRIVATE vm/allocations.cc lowering/device_checks.cc)

# Like generated code, these kernels leave the functions of libm undefined.
add_library(vm_test_kernels MODULE vm/kernels.cc)
target_link_options(vm_test_kernels PRIVATE -nodefaultlibs)
add_dependencies(vm_tests vm_test_kernels)
target_compile_definitions(vm_tests PRIVATE SUPPLE_TEST_KERNELS="$<TARGET_FILE:vm_test_kernels>")

if(TARGET gpu_sim)
  find_program(PTXAS ptxas HINTS ${CUDA_INCLUDE_DIR}/../bin REQUIRED)
  target_link_libraries(lowering_tests PRIVATE gpu_sim)
  target_compile_definitions(lowering_tests PRIVATE SUPPLE_GPU_SIM SUPPLE_PTXAS="${PTXAS}"
                             SUPPLE_PTXAS_CACHE="${PROJECT_BINARY_DIR}/ptxas_passed")
  target_link_libraries(vm_tests PRIVATE gpu_sim)
  target_compile_definitions(vm_tests PRIVATE SUPPLE_GPU_SIM)
endif()
