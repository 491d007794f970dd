find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
# Debian's CMake package for libzip also demands libzip's programs.
find_library(ZIP_LIBRARY zip REQUIRED)

# The Python module reads models and shape logs in the same way.
add_library(supple_model_file STATIC model_file.cc)
target_link_libraries(supple_model_file PUBLIC Supple::frontends Supple::transforms)

add_executable(supple
  arena_peak.cc compile_command.cc flag_values.cc inputs.cc inspect_command.cc main.cc npy.cc npz.cc
  operators_command.cc run_commands.cc)
target_link_libraries(supple PRIVATE
  supple_model_file Supple::lowering CLI11::CLI11 nlohmann_json::nlohmann_json ${ZIP_LIBRARY})
# These two instantiate large header-only libraries and need no speed.
set_source_files_properties(main.cc inspect_command.cc PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(main.cc PROPERTIES
  COMPILE_DEFINITIONS SUPPLE_VERSION="${PROJECT_VERSION}")
