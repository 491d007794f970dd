supple_layer(ir PUBLIC supple_arith)

# The evaluator also folds and packs weights, of any size.
supple_source_options("-O2;-ftree-vectorize"
  interpreter/cells.cc interpreter/index_lanes.cc interpreter/value_lanes.cc)
# It instantiates every operator, which would slow each edit of its neighbours.
set_source_files_properties(ops.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
