supple_layer(support PUBLIC fmt::fmt)
target_include_directories(supple_support SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
supple_source_options($<$<CONFIG:Release>:-O2> builtins.cc builtins/selection.cc checksum.cc)
# Only the shared objects may link to this one.
set_source_files_properties(host/static_guards.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
