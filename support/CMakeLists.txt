supple_layer(support PUBLIC fmt::fmt)
