#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "lowering/kernels/choices.h"

/// The files that `supple tune` writes; docs/guides/tuning.md describes their form.
namespace supple::tuning {

using Settings = Choices::Settings;

struct Variant {
  Settings settings;
  /// It applies where the product of these symbols is at most `limit`; without any, everywhere.
  std::vector<int64_t> symbols;
  int64_t limit = 0;

  bool operator==(const Variant&) const = default;
};
/// The first variant that applies runs. If none does, the usual schedule runs.
using Rule = std::vector<Variant>;

/// What is known of one candidate.
struct Trial {
  /// How many builds have measured it. 0 if it gave wrong results.
  int64_t builds = 0;
  /// For each size, its time over that of the usual schedule: the worst of all builds.
  std::vector<double> ratios;
};
using Trials = std::map<Settings, Trial>;

struct RecordKey {
  std::string structure;
  std::string target;

  auto operator<=>(const RecordKey&) const = default;
};

struct Record {
  Rule rule;
  /// A digest of the usual schedule, the sizes and the threads for which the trials hold.
  std::string conditions;
  Trials trials;
  /// The file and line that it was read from.
  std::string origin;
  /// Its lines as they were read, with what this release ignores.
  std::string text;
};
using Records = std::map<RecordKey, Record>;

/// Of two records with one key the later holds, unless it has no rule.
Records read_records(const std::vector<std::string>& paths);

/// The records that `path` has, if it exists and is not empty.
Records read_earlier_records(const std::filesystem::path& path);
/// Puts records, each given as its text, in place of those with their keys, and keeps all others.
void update_records(const std::filesystem::path& path,
                    const std::map<RecordKey, std::string>& texts);

std::string to_text(const RecordKey& key, const Record& record,
                    const std::vector<std::string>& comments);
/// "block=4 prefetch=1", or "default".
std::string to_text(const Settings& settings);

/// Sixteen hexadecimal digits, the same in every process and release.
std::string digest(std::string_view text);

}  // namespace supple::tuning
