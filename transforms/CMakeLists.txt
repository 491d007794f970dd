supple_layer(transforms PUBLIC supple_ir)

# These scan weights, of any size.
supple_source_options(-O3 analysis/constants.cc
                      simplify/weight_codes.cc)
