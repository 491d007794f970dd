add_library(fuzz_readers STATIC readers.cc)
target_link_libraries(fuzz_readers PUBLIC supple_tensor_files supple_lowering supple_frontends)
target_compile_definitions(fuzz_readers INTERFACE
  SUPPLE_FIXTURES="${PROJECT_SOURCE_DIR}/tests/fixtures")

add_library(fuzzer_entry OBJECT fuzzer.cc)
target_link_libraries(fuzzer_entry PUBLIC fuzz_readers)
if(SUPPLE_SANITIZERS MATCHES address)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE fuzzer_entry)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer -static-libsan)

  # Only the readers count its progress, since that slows code down.
  set(root ${PROJECT_SOURCE_DIR})
  file(GLOB guides ${root}/ir/*.cc ${root}/ir/builder/*.cc ${root}/ir/loops/*.cc ${root}/ir/ops/*.cc
       ${root}/ir/text/*.cc ${root}/ir/verifier/*.cc ${root}/lowering/tuning/records.cc
       ${root}/tools/tensor_files/*.cc ${root}/transforms/buckets/choose_buckets.cc
       ${root}/vm/format/*.cc)
  file(GLOB_RECURSE frontends ${root}/frontends/*.cc)
  set_property(SOURCE ${guides} ${frontends}
    TARGET_DIRECTORY supple_ir supple_frontends supple_lowering supple_tensor_files
                     supple_transforms supple_vm
    APPEND PROPERTY COMPILE_OPTIONS -fsanitize=fuzzer-no-link)
endif()
