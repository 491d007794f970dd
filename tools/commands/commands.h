#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/model_file.h"
#include "transforms/buckets.h"
#include "transforms/size_hints.h"

namespace supple::tools {

// What each subcommand of `supple` takes, once parsed. Reports go to the standard output.

struct CompileCommand {
  /// Files, or for a model that is not compiled yet also "FUNCTION=FILE".
  std::vector<std::string> models;
  std::string function = "main";  ///< for the commands that act on one
  std::string output;
  std::string cpu;
  std::string target = "cpu";
  std::string arch;  ///< empty for the default
  std::optional<std::vector<std::string>> offload;
  bool tf32 = false;
  std::string quantize;
  std::map<std::string, std::vector<std::string>> shapes;
  bool trust_shapes = false;
  SignatureOptions signature;
  Ranges ranges;
  Buckets buckets;
  std::string shape_log;  ///< to choose the buckets from
  int64_t bucket_count = default_bucket_count;
  ExpectedSizes size_hints;
  std::string hint_log;  ///< a shape log, for the symbols without a size hint
  bool explain = false;
  bool prove = false;
  std::vector<std::string> disabled_passes;
  std::vector<std::string> tuning;
  bool time_passes = false;
  bool dump_passes = false;
  bool verify_each = false;
  bool mmap = false;  ///< where the model is an executable
};

struct OptCommand {
  CompileCommand compile;  ///< without an output, the result is printed
  std::vector<std::string> passes;
  std::string until;
  std::string emit = "ir";
  bool list_passes = false;
};

/// What the commands that run a model share.
struct CallOptions {
  /// Its model may also be an executable, for `run` and `bench`.
  CompileCommand model;
  std::map<std::string, int64_t> sizes;  ///< for random inputs
  std::vector<std::string> input_files;  ///< each "NAME=X.npy"
  std::string input_archive;
  int threads = 0;
  int device = 0;
  int64_t memory_limit = 0;
  double timeout = 0;
  std::string shape_log;
  bool profile = false;
  std::string trace;
};

struct RunCommand {
  CallOptions call;
  std::string output;
  bool random = false;
};

struct BenchCommand {
  CallOptions call;
};

struct VerifyCommand {
  CallOptions call;
  int64_t trials = 8;
  uint32_t seed = 0;
  double tolerance = 2e-4;
};

struct TuneCommand {
  CompileCommand compile;  ///< its output gets the records
  CallOptions call;        ///< only the inputs and the threads
  std::string shapes_from;
  double seconds = 60;
};

struct InspectCommand {
  /// Which may be an executable. Its output gets the page. Without a function, the JSON describes
  /// the first, and the other forms all.
  CompileCommand model{.function = ""};
  Ranges ranges;  ///< a size is a range of one value
  bool json = false;
  bool html = false;
  CallOptions call;  ///< only whether to profile, the inputs, the threads and the device
  std::string profile_from;
};

struct OperatorsCommand {};

void execute(const CompileCommand& command);
void execute(const OptCommand& command);
void execute(const RunCommand& command);
void execute(const BenchCommand& command);
void execute(const VerifyCommand& command);
void execute(const TuneCommand& command);
void execute(const InspectCommand& command);
void execute(const OperatorsCommand& command);

}  // namespace supple::tools
