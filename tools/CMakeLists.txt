# The Python module reads models and shape logs in the same way.
add_library(supple_model_file STATIC model_file.cc)
target_link_libraries(supple_model_file PUBLIC Supple::compiler)

add_library(supple_tensor_files STATIC tensor_files/npy.cc tensor_files/npz.cc)
supple_unity(supple_tensor_files)
target_include_directories(supple_tensor_files PUBLIC ${PROJECT_SOURCE_DIR})
target_link_libraries(supple_tensor_files PRIVATE fmt::fmt ${ZIP_LIBRARY})

file(GLOB sources CONFIGURE_DEPENDS commands/*.cc html/*.cc reports/*.cc)
add_executable(supple main.cc ${sources})
supple_unity(supple)
target_link_libraries(supple PRIVATE
  supple_tensor_files supple_model_file CLI11::CLI11 nlohmann_json::nlohmann_json)
# These instantiate large header-only libraries and need no speed.
set_source_files_properties(html/page.cc commands/inspect.cc main.cc reports/profile.cc
                            PROPERTIES COMPILE_OPTIONS -O0)

# The page of `inspect --html` is one file, so its styles and scripts are pasted into it.
set(page_parts page.css text.js repeats.js tree.js layout.js boxes.js camera.js memory.js panels.js
               page.js)
file(READ html/page.html page)
foreach(part IN LISTS page_parts)
  file(READ html/${part} content)
  string(REPLACE "/* ${part} */" "${content}" page "${page}")
endforeach()
list(TRANSFORM page_parts PREPEND html/)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS html/page.html ${page_parts})
file(CONFIGURE OUTPUT page_template.inc CONTENT "R\"page(@page@)page\"\n" @ONLY)
target_include_directories(supple PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
