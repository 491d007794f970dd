add_library(test_emulator STATIC emulator.cc)
target_link_libraries(test_emulator PUBLIC supple_vm)
target_compile_options(test_emulator PRIVATE -O0)

add_library(random_trials OBJECT
  contraction_steps.cc control_steps.cc maker.cc narrow_steps.cc tensor_steps.cc trial.cc)
supple_unity(random_trials)
target_link_libraries(random_trials PUBLIC test_devices test_emulator supple_lowering supple_frontends)
target_compile_options(random_trials PRIVATE -O0)
target_compile_definitions(random_trials INTERFACE
  SUPPLE_RANDOM_FINDINGS="${CMAKE_CURRENT_SOURCE_DIR}/findings")

add_executable(random_programs main.cc)
target_link_libraries(random_programs PRIVATE random_trials CLI11::CLI11)
target_compile_options(random_programs PRIVATE -O0)
add_test(NAME RandomPrograms.AgreeWithTheInterpreter COMMAND random_programs --seconds 60)
# It starts first, so that the other tests run beside it.
set_tests_properties(RandomPrograms.AgreeWithTheInterpreter PROPERTIES COST 60)

# Only so that it is linted and warned about like the rest.
add_library(one_call OBJECT one_call.cc)
target_link_libraries(one_call PRIVATE supple_vm)

find_program(AARCH64_CXX aarch64-linux-gnu-g++)
find_program(QEMU_AARCH64 qemu-aarch64)
if(AARCH64_CXX AND QEMU_AARCH64 AND NOT SUPPLE_SANITIZERS)
  include(ExternalProject)
  set(folder ${CMAKE_CURRENT_BINARY_DIR}/aarch64)
  string(REPLACE ";" "|" launcher "${CMAKE_CXX_COMPILER_LAUNCHER}")
  ExternalProject_Add(one_call_aarch64
    SOURCE_DIR ${CMAKE_CURRENT_SOURCE_DIR}/aarch64 BINARY_DIR ${folder} LIST_SEPARATOR |
    CMAKE_ARGS -DCMAKE_SYSTEM_NAME=Linux -DCMAKE_CXX_COMPILER=${AARCH64_CXX}
               -DCMAKE_CXX_COMPILER_LAUNCHER=${launcher} -DHOST_HEADERS=${XXHASH_INCLUDE_DIR}
    BUILD_ALWAYS ON INSTALL_COMMAND "")
  add_dependencies(test_emulator one_call_aarch64)
  set(command "'${QEMU_AARCH64}' -L /usr/aarch64-linux-gnu '${folder}/one_call'")
elseif(NOT SUPPLE_SANITIZERS)
  message(NOTICE "Found no qemu-aarch64 or aarch64-linux-gnu-g++: code for AArch64 is not run")
endif()
set_source_files_properties(emulator.cc PROPERTIES
  COMPILE_DEFINITIONS SUPPLE_ONE_CALL_AARCH64="${command}")
