find_path(CUDA_INCLUDE_DIR cuda.h HINTS ENV CUDA_HOME ENV CUDA_PATH /usr/local/cuda
          PATH_SUFFIXES include)
if(NOT CUDA_INCLUDE_DIR)
  message(NOTICE "Found no CUDA toolkit (cuda.h): the GPU tests are left out")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS device/*.cc driver/*.cc ptx/*.cc)
add_library(gpu_sim SHARED ${sources})
set_target_properties(gpu_sim PROPERTIES
  OUTPUT_NAME cuda
  SOVERSION 1
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/gpu_sim
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
target_include_directories(gpu_sim PUBLIC ${PROJECT_SOURCE_DIR})
target_include_directories(gpu_sim SYSTEM PUBLIC ${CUDA_INCLUDE_DIR})
target_link_libraries(gpu_sim PRIVATE fmt::fmt Threads::Threads)
# It stays loaded, since it has a signal handler.
target_link_options(gpu_sim PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)

# Registers are bytes that instructions read as any type, and each rounds exactly as it says.
target_compile_options(gpu_sim PRIVATE
  -fno-strict-aliasing -fwrapv -ffp-contract=off -fno-math-errno -fno-semantic-interposition)
if(CMAKE_SYSTEM_PROCESSOR STREQUAL x86_64)
  target_compile_options(gpu_sim PRIVATE -march=x86-64-v3)
endif()
set_source_files_properties(
  device/access.cc device/memory.cc device/run.cc device/shared_memory.cc ptx/bits.cc
  ptx/comparisons.cc ptx/control.cc ptx/conversions.cc ptx/floats.cc ptx/instruction.cc
  ptx/integers.cc ptx/movement.cc
  PROPERTIES COMPILE_OPTIONS "-O2;-ftree-vectorize;-fno-trapping-math")

file(GLOB test_sources CONFIGURE_DEPENDS tests/*_test.cc)
add_executable(gpu_sim_tests ${test_sources})
target_compile_options(gpu_sim_tests PRIVATE -O0)
target_link_libraries(gpu_sim_tests PRIVATE gpu_sim GTest::gmock_main ${CMAKE_DL_LIBS})
gtest_discover_tests(gpu_sim_tests DISCOVERY_MODE PRE_TEST)
