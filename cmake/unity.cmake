# Most of a source's compile time goes to headers and templates that its neighbours use too, so the
# sources of a folder are compiled together, as unity batches. A batch is kept small, since editing
# one of its sources compiles all of them again. The standard headers are precompiled too.
option(SUPPLE_UNITY "Compile the sources of each folder in batches, with precompiled headers" ON)
set(SUPPLE_UNITY_BYTES 64000 CACHE STRING "About how much source goes into a batch")

# Batches the sources that `target` has so far. With WHOLE, batches may span its folders.
#
# The batches of a folder are named <folder>.<number>, and .ci/tidy.py checks them as one. So two
# sources that clash in a private name fail there, wherever the batches happen to be cut.
function(supple_unity target)
  cmake_parse_arguments(ARG "WHOLE" "" "" ${ARGN})
  if(NOT SUPPLE_UNITY)
    return()
  endif()
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cc$")
  foreach(source ${sources})
    cmake_path(ABSOLUTE_PATH source NORMALIZE)
    cmake_path(GET source PARENT_PATH folder)
    cmake_path(GET folder FILENAME room)
    if(ARG_WHOLE)
      set(room all)
    endif()
    if(NOT room IN_LIST rooms)
      list(APPEND rooms ${room})
      set(bytes_${room} 0)
    endif()
    file(SIZE ${source} bytes)
    math(EXPR bytes_${room} "${bytes_${room}} + ${bytes}")
    list(APPEND sources_${room} ${source})
  endforeach()

  foreach(room ${rooms})
    list(LENGTH sources_${room} count)
    math(EXPR batches "${bytes_${room}} / ${SUPPLE_UNITY_BYTES} + 1")
    set(index 0)
    foreach(source ${sources_${room}})
      math(EXPR batch "${index} * ${batches} / ${count}")
      math(EXPR index "${index} + 1")
      set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${room}.${batch})
    endforeach()
  endforeach()
  set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
endfunction()

# Gives `target` the standard headers, and any others that are listed, precompiled. Targets that name
# the same `group` share them, and must have the same optimization flags.
function(supple_precompile target group)
  if(NOT SUPPLE_UNITY)
    return()
  endif()
  get_property(owner GLOBAL PROPERTY supple_precompiled_${group})
  if(owner)
    target_precompile_headers(${target} REUSE_FROM ${owner})
  else()
    set_property(GLOBAL PROPERTY supple_precompiled_${group} ${target})
    target_precompile_headers(${target} PRIVATE
      <algorithm> <array> <cmath> <filesystem> <functional> <map> <memory> <mutex> <numeric>
      <optional> <set> <span> <string> <unordered_map> <unordered_set> <variant> <vector>
      <fmt/format.h> ${ARGN})
  endif()
  target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-fpch-preprocess>)
endfunction()

# Compiles some sources of this folder's targets with other flags, and so on their own.
function(supple_source_options options)
  set_source_files_properties(${ARGN} PROPERTIES
    COMPILE_OPTIONS "${options}" SKIP_PRECOMPILE_HEADERS ON)
endfunction()
