#include "frontends/onnx/model.h"

#include <google/protobuf/io/coded_stream.h>
#include <onnx/onnx_pb.h>

#include <array>
#include <bit>
#include <climits>
#include <cstring>
#include <set>

#include "frontends/onnx/model/external_data.h"
#include "frontends/onnx/model/sub_byte.h"
#include "ir/limits.h"
#include "support/host/fork.h"
#include "support/wrong_files.h"

namespace supple::onnx {
namespace {

namespace proto = ::onnx;

static_assert(std::endian::native == std::endian::little, "raw tensor data is little-endian");

struct ElementType {
  const char* name;
  std::optional<DType> dtype;
  /// The width of an integer that is narrower than its `dtype`.
  int64_t sub_byte_bits = 0;
};

/// By ONNX's number.
constexpr std::array<ElementType, 27> element_types{{
    {"undefined"},
    {"float", DType::F32},
    {"uint8", DType::U8},
    {"int8", DType::I8},
    {"uint16", DType::U16},
    {"int16", DType::I16},
    {"int32", DType::I32},
    {"int64", DType::I64},
    {"string"},
    {"bool", DType::Bool},
    {"float16", DType::F16},
    {"double", DType::F64},
    {"uint32", DType::U32},
    {"uint64", DType::U64},
    {"complex64"},
    {"complex128"},
    {"bfloat16", DType::BF16},
    {"float8e4m3fn"},
    {"float8e4m3fnuz"},
    {"float8e5m2"},
    {"float8e5m2fnuz"},
    {"uint4", DType::U8, 4},
    {"int4", DType::I8, 4},
    {"float4e2m1"},
    {"float8e8m0"},
    {"uint2", DType::U8, 2},
    {"int2", DType::I8, 2},
}};

template <class T, class Field>
std::vector<T> vector_of(const Field& field) {
  return {field.begin(), field.end()};
}

/// What goes before the name of an operator.
std::string prefix_of(const std::string& domain) {
  return domain.empty() || domain == "ai.onnx" ? "" : domain + ".";
}

/// The numbers of fields that are newer than the ONNX library may be.
constexpr int node_overload_field = 8;
constexpr int function_defaults_field = 11;
constexpr int function_overload_field = 13;

/// The strings or messages in a field, whether or not the library knows that field.
std::vector<std::string> field_bytes(const google::protobuf::Message& message, int number) {
  std::vector<std::string> values;
  const auto* reflection = message.GetReflection();
  if (const auto* field = message.GetDescriptor()->FindFieldByNumber(number)) {
    if (!field->is_repeated()) return {reflection->GetString(message, field)};
    for (int i = 0; i < reflection->FieldSize(message, field); ++i) {
      values.push_back(reflection->GetRepeatedMessage(message, field, i).SerializeAsString());
    }
  }
  const auto& unknown = reflection->GetUnknownFields(message);
  for (int i = 0; i < unknown.field_count(); ++i) {
    const auto& field = unknown.field(i);
    if (field.number() == number && field.type() == field.TYPE_LENGTH_DELIMITED) {
      values.emplace_back(field.length_delimited());
    }
  }
  return values;
}

std::string operator_name(const std::string& domain, const std::string& name,
                          const std::vector<std::string>& overload) {
  const bool is_plain = overload.empty() || overload.back().empty();
  return prefix_of(domain) + name + (is_plain ? "" : ":" + overload.back());
}

/// Found before anything is allocated, since a damaged shape may be huge.
size_t byte_count(DType dtype, const std::vector<int64_t>& shape) {
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape) {
    if (size < 0) fail("its shape has the negative size {}", size);
    if (__builtin_mul_overflow(bytes, size, &bytes)) fail("its shape is too large");
  }
  return bytes;
}

Tensor from_bytes(DType dtype, const std::vector<int64_t>& shape, const SharedBytes& data) {
  if (const size_t needed = byte_count(dtype, shape); data.bytes.size() != needed) {
    fail("its shape needs {} bytes, but it has {}", needed, data.bytes.size());
  }
  if (data.bytes.empty()) return Tensor::zeros(dtype, shape);
  if (dtype == DType::Bool) {
    Tensor flags = Tensor::uninitialized(dtype, shape);
    std::ranges::transform(data.bytes, flags.values<bool>().begin(), [](char c) { return c != 0; });
    return flags;
  }
  const Tensor view(dtype, shape, const_cast<char*>(data.bytes.data()), data.owner);
  return std::bit_cast<uintptr_t>(view.data()) % size_of(dtype) == 0 ? view : view.clone();
}

/// Each number of the field holds one element in its low bytes.
template <class Field>
Tensor from_field(DType dtype, const std::vector<int64_t>& shape, const Field& field) {
  const size_t width = size_of(dtype);
  if (const size_t needed = byte_count(dtype, shape) / width; field.size() != needed) {
    fail("its shape needs {} values, but it has {}", needed, field.size());
  }
  Tensor tensor = Tensor::uninitialized(dtype, shape);
  std::byte* next = tensor.data();
  for (auto number : field) {
    if (dtype == DType::Bool) number = number != 0;
    std::memcpy(next, &number, std::min(width, sizeof number));
    next += width;
  }
  return tensor;
}

AttributeValue typed_as(Tensor elements, int64_t element_type) {
  const std::optional<SubByteType> type = sub_byte_type_numbered(element_type);
  if (type) return SubByteTensor{std::move(elements), *type};
  return elements;
}

Declaration read_declaration(const std::string& name, const proto::TypeProto& whole) {
  Declaration declaration{name};
  const proto::TypeProto* type = &whole;
  if (type->has_optional_type()) {
    declaration.form = ArrayForm::Optional;
    type = &type->optional_type().elem_type();
  }
  if (type->has_sequence_type()) {
    declaration.form = declaration.form ? ArrayForm::OptionalList : ArrayForm::List;
    type = &type->sequence_type().elem_type();
  }
  if (!type->has_tensor_type()) return declaration;
  const auto& tensor = type->tensor_type();
  declaration.element_type = tensor.elem_type();
  if (!tensor.has_shape()) return declaration;
  std::vector<DeclaredSize>& shape = declaration.shape.emplace();
  for (const auto& dim : tensor.shape().dim()) {
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      shape.emplace_back(dim.dim_value());
    } else {
      shape.emplace_back(dim.dim_param());
    }
  }
  return declaration;
}

/// Takes the messages apart: tensors keep their raw data, rather than copy it.
class Reader {
 public:
  /// Without `reads_tensors`, all tensors are empty, and external data is only located.
  explicit Reader(const std::optional<std::filesystem::path>& file, bool reads_tensors = true)
      : external_(file), reads_tensors_(reads_tensors) {}

  const ExternalData& external_data() const { return external_; }

  Model read_model(proto::ModelProto& source) {
    import_opsets(source);
    const std::map<std::string, int64_t> model_opsets = opsets_;
    Model model{.opset = opsets_[""], .graph = read_graph(*source.mutable_graph())};
    for (auto& function : *source.mutable_functions()) {
      opsets_ = model_opsets;
      import_opsets(function);
      const std::string name = operator_name(function.domain(), function.name(),
                                             field_bytes(function, function_overload_field));
      with_context(fmt::format("function \"{}\"", name), [&] {
        if (!model.functions.emplace(name, read_function(function)).second) {
          fail("it is defined twice");
        }
      });
    }
    return model;
  }

 private:
  template <class Source>
  void import_opsets(const Source& source) {
    for (const auto& opset : source.opset_import()) {
      opsets_[prefix_of(opset.domain())] = opset.version();
    }
  }

  LocalFunction read_function(proto::FunctionProto& source) {
    LocalFunction function;
    for (const std::string& name : source.input()) function.body.inputs.push_back({name});
    for (const std::string& name : source.output()) function.body.outputs.push_back({name});
    for (auto& node : *source.mutable_node()) function.body.nodes.push_back(read_node(node));
    for (const std::string& bytes : field_bytes(source, function_defaults_field)) {
      proto::AttributeProto attribute;
      if (!attribute.ParseFromString(bytes)) fail("the default of an attribute is damaged");
      function.defaults[attribute.name()] = read_attribute(attribute);
    }
    return function;
  }

  Graph read_graph(proto::GraphProto& source) {
    Graph graph;
    std::set<std::string> initialized;
    const auto add_initializer = [&](const std::string& name, auto& tensor) {
      initialized.insert(name);
      AttributeValue value = with_context(fmt::format("initializer \"{}\"", name),
                                          [&] { return read_typed_tensor(tensor); });
      if (const auto* plain = std::get_if<Tensor>(&value)) {
        graph.initializers.emplace_back(name, *plain);
      } else {
        graph.nodes.push_back({name, "Constant", {}, {name}, {{"value", std::move(value)}}, 1});
      }
    };
    for (auto& tensor : *source.mutable_initializer()) add_initializer(tensor.name(), tensor);
    for (auto& tensor : *source.mutable_sparse_initializer()) {
      add_initializer(tensor.values().name(), tensor);
    }
    for (const auto& input : source.input()) {
      if (!initialized.contains(input.name())) {
        graph.inputs.push_back(read_declaration(input.name(), input.type()));
      }
    }
    for (const auto& output : source.output()) {
      graph.outputs.push_back(read_declaration(output.name(), output.type()));
    }
    for (auto& node : *source.mutable_node()) graph.nodes.push_back(read_node(node));
    return graph;
  }

  NodeRecord read_node(proto::NodeProto& source) {
    NodeRecord node{
        source.name(),
        operator_name(source.domain(), source.op_type(), field_bytes(source, node_overload_field)),
        vector_of<std::string>(source.input()), vector_of<std::string>(source.output())};
    const auto opset = opsets_.find(prefix_of(source.domain()));
    node.opset = opset == opsets_.end() ? 1 : opset->second;
    for (auto& attribute : *source.mutable_attribute()) {
      with_context(fmt::format("{}: attribute \"{}\"", describe(node), attribute.name()),
                   [&] { node.attributes[attribute.name()] = read_attribute(attribute); });
    }
    return node;
  }

  AttributeValue read_attribute(proto::AttributeProto& source) {
    using Kind = proto::AttributeProto;
    if (!source.ref_attr_name().empty()) return AttributeReference{source.ref_attr_name()};
    switch (source.type()) {
      case Kind::INT: return source.i();
      case Kind::FLOAT: return static_cast<double>(source.f());
      case Kind::STRING: return source.s();
      case Kind::TENSOR: return read_typed_tensor(*source.mutable_t());
      case Kind::SPARSE_TENSOR: return read_typed_tensor(*source.mutable_sparse_tensor());
      case Kind::INTS: return vector_of<int64_t>(source.ints());
      case Kind::FLOATS: return vector_of<double>(source.floats());
      case Kind::STRINGS: return vector_of<std::string>(source.strings());
      case Kind::GRAPH: return std::make_shared<const Graph>(read_graph(*source.mutable_g()));
      case Kind::TYPE_PROTO: return read_declaration(source.name(), source.tp());
      default: return {};
    }
  }

  AttributeValue read_typed_tensor(proto::TensorProto& source) {
    return typed_as(read_tensor(source), source.data_type());
  }
  AttributeValue read_typed_tensor(proto::SparseTensorProto& source) {
    return typed_as(read_tensor(source), source.values().data_type());
  }

  Tensor read_tensor(proto::TensorProto& source) {
    const auto shape = vector_of<int64_t>(source.dims());
    const std::optional<SubByteType> type = sub_byte_type_numbered(source.data_type());
    if (!type) return read_elements(source, dtype_numbered(source.data_type()), shape);
    const auto count = static_cast<int64_t>(byte_count(type->storage, shape));
    const int64_t per_byte = 8 / type->bits;
    const int64_t bytes = count / per_byte + (count % per_byte != 0 ? 1 : 0);
    const Tensor packed = read_elements(source, DType::U8, {bytes});
    return reads_tensors_ ? unpack_elements(packed, *type, count).reshaped(shape) : packed;
  }

  Tensor read_elements(proto::TensorProto& source, DType dtype, const std::vector<int64_t>& shape) {
    if (source.data_location() == proto::TensorProto::EXTERNAL) {
      std::map<std::string, std::string> entries;
      for (const auto& entry : source.external_data()) entries[entry.key()] = entry.value();
      if (reads_tensors_)
        return from_bytes(dtype, shape, external_.read(entries, byte_count(dtype, shape)));
      external_.note(entries);
    }
    if (!reads_tensors_) return {};
    if (!source.raw_data().empty()) {
      const auto bytes = std::make_shared<std::string>(std::move(*source.mutable_raw_data()));
      return from_bytes(dtype, shape, {*bytes, bytes});
    }
    switch (dtype) {
      case DType::F32: return from_field(dtype, shape, source.float_data());
      case DType::F64: return from_field(dtype, shape, source.double_data());
      case DType::I64: return from_field(dtype, shape, source.int64_data());
      case DType::U32:
      case DType::U64: return from_field(dtype, shape, source.uint64_data());
      default: return from_field(dtype, shape, source.int32_data());
    }
  }

  /// The indices are row-major positions, or one row of coordinates for each value.
  Tensor read_tensor(proto::SparseTensorProto& source) {
    const Tensor values = read_tensor(*source.mutable_values());
    if (!reads_tensors_)
      return source.has_indices() ? read_tensor(*source.mutable_indices()) : values;
    Tensor dense = Tensor::zeros(values.dtype(), vector_of<int64_t>(source.dims()));
    if (values.size() == 0) return dense;
    const Tensor indices = read_tensor(*source.mutable_indices());
    const auto extents = indices.rank() == 1 ? std::vector{dense.size()} : dense.shape();
    if (indices.size() != values.size() * extents.size()) {
      fail("it has the values {}, but the indices {}", values, indices);
    }
    const int64_t width = size_of(dense.dtype());
    for (int64_t value = 0, next = 0; value < values.size(); ++value) {
      int64_t position = 0;
      for (const int64_t extent : extents) {
        const int64_t index = indices.integer_at(next++);
        if (index < 0 || index >= extent) fail("its index {} is out of range for {}", index, dense);
        position = position * extent + index;
      }
      std::memcpy(dense.data() + position * width, values.data() + value * width, width);
    }
    return dense;
  }

  ExternalData external_;
  bool reads_tensors_;
  /// The version of each domain, by its prefix.
  std::map<std::string, int64_t> opsets_{{"", 0}};
};

void refuse_other_formats(std::string_view bytes) {
  if (bytes.empty()) fail("the model is empty");
  refuse_lfs_pointer(bytes);
  if (may_be_pytorch_checkpoint(bytes)) {
    fail(
        "this is a PyTorch checkpoint, or another zip archive, not an ONNX model\n"
        "note: supple.from_torch converts a PyTorch model, and torch.onnx.export writes one as "
        "ONNX");
  }
  if (bytes.size() > INT_MAX) {
    fail("this is not a valid ONNX model: one of over 2 GB must keep its weights as external data");
  }
}

proto::ModelProto parse_proto(std::string_view bytes) {
  refuse_other_formats(bytes);
  const ForkDelay protobuf_in_use;
  proto::ModelProto source;
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(bytes.data()),
                                                static_cast<int>(bytes.size()));
  // A subgraph lies three messages below its parent. The room to spare is for a better refusal.
  stream.SetRecursionLimit(3 * 4 * limits::nesting);
  // The opsets come after the graph, so a file that is cut off between the two has none.
  if (!source.ParseFromCodedStream(&stream) || !stream.ConsumedEntireMessage() ||
      !source.has_graph() || source.opset_import().empty()) {
    fail(
        "this is not a valid ONNX model: it is truncated, damaged, nested far too deep or in "
        "another format");
  }
  return source;
}

}  // namespace

Model parse_model(std::string_view bytes, const std::optional<std::filesystem::path>& file) {
  proto::ModelProto source = parse_proto(bytes);
  return Reader(file).read_model(source);
}

std::vector<std::string> data_locations(const std::filesystem::path& model) {
  proto::ModelProto source = parse_proto(load_file(model).bytes);
  Reader reader(model, /*reads_tensors=*/false);
  reader.read_model(source);
  return reader.external_data().locations();
}

DType dtype_numbered(int64_t element_type) {
  if (element_type < 0 || element_type >= std::ssize(element_types)) {
    fail("the element type numbered {} is not supported", element_type);
  }
  const ElementType& type = element_types[element_type];
  if (!type.dtype) fail("the element type {} is not supported", type.name);
  if (type.sub_byte_bits > 0) fail("the element type {} is not supported here", type.name);
  return *type.dtype;
}

std::optional<SubByteType> sub_byte_type_numbered(int64_t element_type) {
  if (element_type < 0 || element_type >= std::ssize(element_types)) return std::nullopt;
  const ElementType& type = element_types[element_type];
  if (!type.dtype || type.sub_byte_bits == 0) return std::nullopt;
  return SubByteType{type.name, type.sub_byte_bits, *type.dtype};
}

DType storage_numbered(int64_t element_type) {
  const std::optional<SubByteType> type = sub_byte_type_numbered(element_type);
  return type ? type->storage : dtype_numbered(element_type);
}

std::string describe(const NodeRecord& node) {
  const bool unnamed = node.name.empty() && !node.outputs.empty();
  return fmt::format("node \"{}\" ({})", unnamed ? node.outputs[0] : node.name, node.op);
}

}  // namespace supple::onnx
