#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tools/model_file.h"
#include "transforms/buckets.h"

namespace supple::tools {

// What each subcommand of `supple` takes, once parsed. Reports go to the standard output.

struct CompileCommand {
  std::string model;
  std::string output;
  std::string cpu;
  std::string target = "cpu";
  std::string arch;  ///< empty for the default
  std::map<std::string, std::vector<std::string>> shapes;
  Ranges ranges;
  Buckets buckets;
  std::string shape_log;  ///< to choose the buckets from
  int64_t bucket_count = default_bucket_count;
  bool prove = false;
  std::vector<std::string> disabled_passes;
  bool time_passes = false;
  bool dump_passes = false;
};

/// What `run` and `bench` share.
struct CallOptions {
  std::string executable;
  std::vector<std::string> input_files;  ///< each "NAME=X.npy"
  std::string input_archive;
  int threads = 0;
  int device = 0;
  int64_t memory_limit = 0;
  std::string shape_log;
  bool profile = false;
};

struct RunCommand {
  CallOptions call;
  std::string output;
};

struct BenchCommand {
  CallOptions call;
  std::map<std::string, int64_t> sizes;
};

struct InspectCommand {
  std::string executable;
  Ranges ranges;  ///< a size is a range of one value
  bool json = false;
};

struct OperatorsCommand {};

void execute(const CompileCommand& command);
void execute(const RunCommand& command);
void execute(const BenchCommand& command);
void execute(const InspectCommand& command);
void execute(const OperatorsCommand& command);

}  // namespace supple::tools
