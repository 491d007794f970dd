supple_layer(ir PUBLIC supple_arith)
