supple_layer(ir PUBLIC supple_arith)

# The evaluator also folds and packs weights, of any size.
supple_source_options("-O2;-ftree-vectorize"
  interpreter/cells.cc interpreter/index_lanes.cc interpreter/value_lanes.cc)
