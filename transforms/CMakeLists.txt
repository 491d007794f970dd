supple_layer(transforms PUBLIC supple_ir)
