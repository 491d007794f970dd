supple_layer(transforms PUBLIC supple_ir)

# It scans weights, of any size.
supple_source_options("-O2;-ftree-vectorize;-fvect-cost-model=cheap" analysis/constants.cc)
