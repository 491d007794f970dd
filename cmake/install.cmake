# What `cmake --install` puts in place: two shared libraries, their headers, and the command.
include(CMakePackageConfigHelpers)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/Supple)

# Installs these headers, and those that they include.
function(supple_install_headers)
  set(pending ${ARGN})
  while(pending)
    list(POP_FRONT pending header)
    if(header IN_LIST installed)
      continue()
    endif()
    list(APPEND installed ${header})
    cmake_path(GET header PARENT_PATH folder)
    install(FILES ${header} DESTINATION ${header_folder}/${folder})
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${header})
    file(STRINGS ${header} includes REGEX "^#include \"")
    list(TRANSFORM includes REPLACE "^#include \"([^\"]+)\".*" "\\1")
    list(APPEND pending ${includes})
  endwhile()
endfunction()

install(TARGETS supple_runtime EXPORT Supple)
set(public_headers vm/c_api.h vm/vm.h)

if(SUPPLE_COMPILER)
  install(TARGETS supple_compiler EXPORT Supple)
  list(APPEND public_headers
    frontends/nn/nn.h frontends/onnx/custom.h frontends/onnx/import.h frontends/text_file.h
    frontends/value.h
    ir/block_builder.h ir/interpreter.h ir/ops.h ir/registry.h ir/rewriter.h ir/text.h ir/verifier.h
    lowering/compile.h lowering/plugin.h lowering/schedule_rule.h transforms/dataflow.h
    transforms/offload.h transforms/outputs.h transforms/schedule.h transforms/state.h
    vm/library.h)
  file(RELATIVE_PATH to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
  set_target_properties(supple PROPERTIES INSTALL_RPATH $ORIGIN/${to_libraries})
  install(TARGETS supple)
endif()
supple_install_headers(${public_headers})

install(EXPORT Supple NAMESPACE Supple:: FILE SuppleTargets.cmake DESTINATION ${package_folder})
write_basic_package_version_file(SuppleConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(FILES cmake/SuppleConfig.cmake ${PROJECT_BINARY_DIR}/SuppleConfigVersion.cmake
        DESTINATION ${package_folder})
