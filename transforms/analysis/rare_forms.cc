// Builds and recognises computes with a fast form, and a slow one that a flag in data selects.

#include "transforms/analysis/rare_forms.h"

namespace supple {

Exprs RareForm::values() const {
  const Dim is_set = symbol("_kflag");
  Exprs values;
  for (size_t i = 0; i < usual.size(); ++i) {
    values.push_back(usual[i] == rare[i] ? usual[i]
                                         : lookup(is_set, cast(DType::I64, flag), 2,
                                                  guard(eq(is_set, 0), usual[i], rare[i])));
  }
  return values;
}

std::optional<RareForm> match_rare_form(const Exprs& values) {
  RareForm form;
  for (const Expr& value : values) {
    const bool chooses = value.kind() == Expr::Kind::Lookup && value.extents()[0] == 2 &&
                         value.operands()[0].is(Fn::Cast) &&
                         value.operands()[1].kind() == Expr::Kind::Guard;
    const Expr flag = chooses ? value.operands()[0].operands()[0] : Expr();
    if (!form.flag && flag && flag.kind() == Expr::Kind::Load && flag.dtype() == DType::Bool)
      form.flag = flag;
    const auto side = [&](int64_t number) {
      if (!flag || flag != form.flag) return value;
      return substitute(value.operands()[1], {{value.bound()[0].name(), number}});
    };
    form.usual.push_back(side(0));
    form.rare.push_back(side(1));
  }
  if (!form.flag || !nodes_of_kind(form.usual, Expr::Kind::Reduce).empty() ||
      nodes_of_kind(form.rare, Expr::Kind::Reduce).empty()) {
    return std::nullopt;
  }
  return form;
}

}  // namespace supple
