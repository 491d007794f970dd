supple_layer(ir PUBLIC supple_arith)

# The evaluator also folds and packs weights, of any size.
set_source_files_properties(
  interpreter/cells.cc interpreter/index_lanes.cc interpreter/value_lanes.cc
  PROPERTIES COMPILE_OPTIONS "-O2;-ftree-vectorize")
