# The two shared libraries. The command, the Python modules and plugins all link to them, so that a
# process has one copy of what they register.
include(GNUInstallDirs)

set(header_folder ${CMAKE_INSTALL_INCLUDEDIR}/supple)

# Makes libsupple_<file>.so of the given layers. Installed, it is called Supple::<name>.
function(supple_shared_library file name)
  list(TRANSFORM ARGN REPLACE ".+" "$<TARGET_OBJECTS:supple_\\0>" OUTPUT_VARIABLE objects)
  add_library(supple_${file} SHARED ${objects})
  set_target_properties(supple_${file} PROPERTIES
    EXPORT_NAME ${name} LINKER_LANGUAGE CXX INSTALL_RPATH $ORIGIN
    SOVERSION ${PROJECT_VERSION_MAJOR}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  target_include_directories(supple_${file} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}> $<INSTALL_INTERFACE:${header_folder}>)
  target_link_options(supple_${file} PRIVATE
    LINKER:--no-undefined LINKER:--exclude-libs,ALL LINKER:-Bsymbolic-functions)
  # See support/host/static_guards.cc.
  target_link_options(supple_${file} PRIVATE
    LINKER:--wrap=__cxa_guard_acquire,--wrap=__cxa_guard_release,--wrap=__cxa_guard_abort)
  target_link_libraries(supple_${file} PRIVATE fmt::fmt INTERFACE $<BUILD_INTERFACE:fmt::fmt>)
  # The layers' own dependencies, without the layers.
  foreach(layer ${ARGN})
    get_target_property(libraries supple_${layer} LINK_LIBRARIES)
    list(FILTER libraries EXCLUDE REGEX "^supple_")
    target_link_libraries(supple_${file} PRIVATE ${libraries})
  endforeach()
endfunction()

supple_shared_library(runtime vm support vm)

if(SUPPLE_COMPILER)
  supple_shared_library(compiler compiler arith ir frontends transforms lowering)
  add_library(Supple::compiler ALIAS supple_compiler)
  target_link_libraries(supple_compiler PUBLIC supple_runtime)
  target_compile_definitions(supple_compiler INTERFACE SUPPLE_VERSION="${PROJECT_VERSION}")
endif()
