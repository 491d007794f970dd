find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The package is put together in the build folder: add this folder to PYTHONPATH to import it.
set(package ${CMAKE_CURRENT_BINARY_DIR}/supple)
file(MAKE_DIRECTORY ${package})
foreach(file __init__.py _compiler.pyi _runtime.pyi backend.py py.typed)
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

supple_python_module(supple_python_runtime runtime Supple::vm)
target_sources(supple_python_runtime PRIVATE device_arrays.cc)
target_compile_options(supple_python_runtime PRIVATE $<$<CONFIG:Release>:-O2>)
supple_python_module(supple_python_compiler compiler supple_model_file Supple::lowering)
add_custom_target(supple_python DEPENDS supple_python_runtime supple_python_compiler)
