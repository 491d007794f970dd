#include "ir/op.h"

#include <algorithm>
#include <bit>
#include <set>

#include "ir/expr_rewrite.h"

namespace supple {
namespace {

template <class T>
bool same_field(const T& a, const T& b) {
  return a == b;
}
bool same_field(double a, double b) {
  return std::bit_cast<int64_t>(a) == std::bit_cast<int64_t>(b);
}
bool same_field(const Tensor& a, const Tensor& b) { return a.identical(b); }

template <class T>
size_t hash_field(const T& field) {
  return std::hash<T>{}(field);
}
template <class T>
size_t hash_field(const std::vector<T>& fields) {
  size_t hash = fields.size();
  for (const T& field : fields) hash = hash * 1000003 + hash_field(field);
  return hash;
}
size_t hash_field(const Tensor& tensor) {
  // A prefix tells most weights apart without reading them all.
  const std::string_view prefix(reinterpret_cast<const char*>(tensor.data()),
                                std::min<int64_t>(tensor.bytes(), 256));
  return hash_field(prefix) ^ hash_field(tensor.shape());
}

}  // namespace

Op Op::edited(const std::function<void(const Attributes&)>& edit) const {
  Op copy = *this;
  copy.self_ = self_->clone();
  edit(copy.attributes());
  return copy;
}

Op Op::map_dims(const DimMap& change) const {
  return edited([&](const Attributes& attributes) {
    for (const auto& [name, field] : attributes) {
      if (auto* const* dim = std::get_if<Dim*>(&field)) **dim = change(**dim);
      if (auto* const* cond = std::get_if<Cond*>(&field)) **cond = (*cond)->map(change);
      if (auto* const* shape = std::get_if<Shape*>(&field)) {
        **shape = supple::map_dims(**shape, change);
      }
      if (auto* const* values = std::get_if<Exprs*>(&field)) {
        **values = supple::map_dims(**values, change);
      }
    }
  });
}

SymbolNames Op::symbols() const {
  std::set<std::string> names;
  auto add = [&](const auto& user) { names.insert(user.symbols().begin(), user.symbols().end()); };
  for (const auto& [name, field] : attributes()) {
    if (auto* const* dim = std::get_if<Dim*>(&field)) add(**dim);
    if (auto* const* cond = std::get_if<Cond*>(&field)) add(**cond);
    if (auto* const* shape = std::get_if<Shape*>(&field)) std::ranges::for_each(**shape, add);
    if (auto* const* values = std::get_if<Exprs*>(&field)) std::ranges::for_each(**values, add);
  }
  std::erase_if(names, is_axis_symbol);
  return {names.begin(), names.end()};
}

size_t Op::hash() const {
  size_t hash = hash_field(name());
  for (const Attribute& attribute : attributes()) {
    hash = hash * 31 + std::visit([](auto* field) { return hash_field(*field); }, attribute.field);
  }
  return hash;
}

bool operator==(const Op& a, const Op& b) {
  const Op::Concept& first = *a.self_;
  const Op::Concept& second = *b.self_;
  if (typeid(first) != typeid(second)) return false;
  return std::ranges::equal(a.attributes(), b.attributes(), [](const auto& x, const auto& y) {
    return std::visit([&]<class T>(T* field) { return same_field(*field, *std::get<T*>(y.field)); },
                      x.field);
  });
}

}  // namespace supple
