#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace supple::tools {

// What each subcommand of `supple` takes, once parsed. Reports go to the standard output.

struct CompileCommand {
  std::string model;
  std::string output;
  std::string cpu;
  std::map<std::string, std::vector<std::string>> shapes;
  bool time_passes = false;
  bool dump_passes = false;
};

/// What `run` and `bench` share.
struct CallOptions {
  std::string executable;
  std::vector<std::string> input_files;  ///< each "NAME=X.npy"
  std::string input_archive;
  int threads = 0;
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
  bool json = false;
};

struct OperatorsCommand {};

void execute(const CompileCommand& command);
void execute(const RunCommand& command);
void execute(const BenchCommand& command);
void execute(const InspectCommand& command);
void execute(const OperatorsCommand& command);

}  // namespace supple::tools
