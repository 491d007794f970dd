supple_layer(transforms PUBLIC supple_ir)
target_compile_options(supple_transforms PRIVATE -Wno-stringop-overflow -Wno-maybe-uninitialized)
