find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

# The package is put together in the build folder: add this folder to PYTHONPATH to import it.
set(package ${CMAKE_CURRENT_BINARY_DIR}/supple)
file(MAKE_DIRECTORY ${package})
foreach(file __init__.py _native.pyi backend.py py.typed)
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/supple/${file} ${package}/${file} SYMBOLIC)
endforeach()

nanobind_add_module(supple_python NOMINSIZE NB_SUPPRESS_WARNINGS arrays.cc module.cc)
set_target_properties(supple_python PROPERTIES
  OUTPUT_NAME _native LIBRARY_OUTPUT_DIRECTORY ${package})
target_link_libraries(supple_python PRIVATE supple_model_file Supple::lowering Python::NumPy)
target_compile_options(supple_python PRIVATE $<$<CONFIG:Release>:-O2>)
target_link_options(supple_python PRIVATE LINKER:--exclude-libs,ALL)
