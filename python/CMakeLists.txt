if(NOT Python_NumPy_FOUND)
  message(FATAL_ERROR "The Python module needs NumPy: ${Python_EXECUTABLE} -m pip install numpy")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The package is put together in the build folder: add this folder to PYTHONPATH to import it.
set(package ${CMAKE_CURRENT_BINARY_DIR}/supple)
file(GLOB_RECURSE files CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/supple
     supple/*.py supple/*.pyi supple/py.typed)
foreach(file ${files})
  cmake_path(GET file PARENT_PATH folder)
  file(MAKE_DIRECTORY ${package}/${folder})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/supple/${file} ${package}/${file} SYMBOLIC)
endforeach()

# Makes the module supple._<part> of <part>.cc.
function(supple_python_module target part)
  nanobind_add_module(${target} NOMINSIZE NB_SUPPRESS_WARNINGS arrays.cc ${part}.cc)
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME _${part} LIBRARY_OUTPUT_DIRECTORY ${package})
  target_link_libraries(${target} PRIVATE ${ARGN} Python::NumPy)
  target_link_options(${target} PRIVATE LINKER:--exclude-libs,ALL)
endfunction()

supple_python_module(supple_python_runtime runtime supple_runtime)
target_sources(supple_python_runtime PRIVATE
  arguments.cc device_arrays.cc executable.cc machine.cc state.cc)
target_compile_options(supple_python_runtime PRIVATE $<$<CONFIG:Release>:-O2>)
supple_python_module(supple_python_compiler compiler supple_model_file)
file(GLOB bindings CONFIGURE_DEPENDS ir/*.cc nn/*.cc)
target_sources(supple_python_compiler PRIVATE ${bindings})
supple_unity(supple_python_compiler)
add_custom_target(supple_python DEPENDS supple_python_runtime supple_python_compiler)

if(SKBUILD)
  set(native supple supple_python_runtime supple_python_compiler)
  set_target_properties(${native} PROPERTIES INSTALL_RPATH $ORIGIN)
  install(TARGETS ${native} supple_runtime supple_compiler
          RUNTIME DESTINATION supple LIBRARY DESTINATION supple NAMELINK_SKIP)
  install(PROGRAMS command.py DESTINATION ${SKBUILD_SCRIPTS_DIR} RENAME supple)
endif()
