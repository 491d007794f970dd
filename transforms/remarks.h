#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "ir/function.h"

namespace supple {

struct Call;

/// Why a pass left some nodes of the model as they were.
struct Remark {
  std::string pass;
  /// Their origins, such as `node "fc1" (Gemm)`. There is at least one. They may hold any bytes.
  std::vector<std::string> nodes;
  /// What became of each, such as "stays in its loop".
  std::string outcome;
  std::string reason;
  /// Whether it costs so much that it is reported unasked.
  bool is_warning = false;

  // Both of these escape control characters, and bytes that are not UTF-8.

  /// "PASS: NODE OUTCOME: REASON", and then a line for each further node.
  std::string to_string() const;
  /// One line, which names the first node and counts the others.
  std::string summary() const;
};

/// The remarks of one compile, without repeats.
class RemarkLog {
 public:
  /// Without `explains`, nobody reads the remarks that are not warnings.
  explicit RemarkLog(bool explains = true) : explains_(explains) {}

  bool explains() const { return explains_; }
  /// `remark` has one node.
  void add(Remark remark);
  /// One for each node, in the order in which they were made.
  const std::vector<Remark>& entries() const { return entries_; }
  /// The same, with those that differ only in their node joined.
  std::vector<Remark> grouped() const;

 private:
  bool explains_;
  std::vector<Remark> entries_;
  std::set<std::tuple<std::string, std::string, std::string, std::string>> seen_;
};

/// Where one pass says why it declined. It refers to a log, and without one it drops everything.
///
///   const Remarks remarks = context.remarks.with_outcome("stays in its loop");
///   if (loop.conditional) return remarks.declined(call, "the trip count depends on data");
class Remarks {
 public:
  Remarks() = default;
  explicit Remarks(RemarkLog& log) : log_(&log) {}

  /// A copy whose remarks name that pass. The pipeline does this for each pass that it runs.
  Remarks for_pass(std::string name) const;
  /// A copy whose remarks say this of their nodes, in place of "is left unchanged".
  Remarks with_outcome(std::string_view outcome) const;

  /// Whether anyone reads them. If not, skip work that only finds a reason.
  bool wanted() const { return log_ != nullptr && log_->explains(); }

  // These return `unchanged`, for a rewriter's rule to return in turn.
  std::nullopt_t declined(const Call& call, std::string_view reason) const;
  std::nullopt_t declined(const Binding& binding, std::string_view reason) const;
  std::nullopt_t declined(const std::string& node, std::string_view reason) const;

  /// A remark that the user sees without asking.
  void warn(const Binding& binding, std::string_view reason) const;

 private:
  void add(const std::string& node, std::string_view reason, bool is_warning) const;

  RemarkLog* log_ = nullptr;
  std::string pass_;
  std::string outcome_ = "is left unchanged";
};

/// What a remark calls a binding: its origin, or else its operator.
std::string node_name_of(const Binding& binding);

}  // namespace supple
