supple_layer(transforms PUBLIC supple_ir)

# These scan weights, of any size.
supple_source_options("-O2;-ftree-vectorize;-fvect-cost-model=cheap" analysis/constants.cc
                      simplify/weight_codes.cc)
