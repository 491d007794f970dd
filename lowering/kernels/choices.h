#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace supple {

/// The decisions of one kernel's schedule that bear only on its speed. Every value gives the same
/// results, up to the order of sums, and none changes the kernel's buffers or how weights are
/// packed.
class Choices {
 public:
  using Settings = std::map<std::string, int64_t>;
  struct Knob {
    int64_t usual;
    std::vector<int64_t> others;
  };

  Choices() = default;
  explicit Choices(Settings settings) : settings_(std::move(settings)) {}

  /// The setting of that name if it is one of `others`, and else `usual`.
  int64_t pick(const std::string& name, int64_t usual, std::vector<int64_t> others) {
    std::erase(others, usual);
    const auto set = settings_.find(name);
    const bool is_set = set != settings_.end() && std::erase(others, set->second) > 0;
    if (is_set) others.push_back(set->second);
    knobs_.insert({name, {usual, std::move(others)}});
    return is_set ? set->second : usual;
  }

  /// What the schedule has asked so far.
  const std::map<std::string, Knob>& knobs() const { return knobs_; }

 private:
  Settings settings_;
  std::map<std::string, Knob> knobs_;
};

}  // namespace supple
