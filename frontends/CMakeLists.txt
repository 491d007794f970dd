find_package(Protobuf REQUIRED)
find_package(ONNX REQUIRED)
supple_layer(frontends PUBLIC supple_ir PRIVATE onnx_proto protobuf::libprotobuf)
