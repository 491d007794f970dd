# The runtime and one_call, for a cross compiler that has no libraries but its own.
cmake_minimum_required(VERSION 3.25)
project(OneCall CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/support/*.cc ${root}/vm/*.cc)
list(FILTER sources EXCLUDE REGEX "/static_guards.cc$")  # which only the shared libraries take
add_executable(one_call ../one_call.cc ${sources} ${root}/tests/gpu_kit/fmt.cc)
include(${root}/cmake/unity.cmake)
supple_unity(one_call)
target_compile_features(one_call PRIVATE cxx_std_20)
target_compile_definitions(one_call PRIVATE SUPPLE_VERSION="")
target_include_directories(one_call PRIVATE ${root})
# The host's headers of fmt and xxHash serve any processor.
target_compile_options(one_call PRIVATE "SHELL:-idirafter ${HOST_HEADERS}")
set_source_files_properties(${root}/tests/gpu_kit/fmt.cc PROPERTIES
  COMPILE_OPTIONS -fkeep-inline-functions)
# With no symbols to look up, the emulator starts sooner.
target_link_options(one_call PRIVATE -static-libstdc++ -static-libgcc)
