#include "tools/reports/profile.h"

#include <fmt/format.h>

#include <numeric>
#include <optional>

#include "ir/text.h"
#include "support/checksum.h"
#include "support/host/file.h"
#include "tools/json.h"
#include "vm/format/program.h"

namespace supple::tools {
namespace {

struct Counts {
  int64_t operations = 0;
  int64_t bytes = 0;
};

/// One for each event. A file of format 1 has no formulas.
std::vector<std::optional<Counts>> count(const vm::Program& program,
                                         const std::vector<KernelEvent>& trace) {
  std::vector<std::optional<loops::Cost>> formulas(program.kernels.size());
  std::vector<std::optional<Counts>> counts;
  for (const KernelEvent& event : trace) {
    const vm::KernelInfo& kernel = program.kernels[event.kernel];
    std::optional<loops::Cost>& cost = formulas[event.kernel];
    if (!cost && !kernel.cost.bytes.empty())
      cost = {parse_dim(kernel.cost.operations), parse_dim(kernel.cost.bytes)};
    SymbolValues sizes;
    for (size_t i = 0; i < event.sizes.size(); ++i)
      sizes[kernel.cost_symbols[i].name] = event.sizes[i];
    counts.emplace_back();
    if (cost) counts.back() = {cost->operations.evaluate(sizes), cost->bytes.evaluate(sizes)};
  }
  return counts;
}

struct Totals {
  double operations = 0;
  double bytes = 0;

  void add(const Counts& counts) {
    operations += static_cast<double>(counts.operations);
    bytes += static_cast<double>(counts.bytes);
  }
  std::string rates(double seconds) const {
    if (bytes == 0 || seconds == 0) return fmt::format("{:>8} {:>7}", "-", "-");
    return fmt::format("{:8.2f} {:7.2f}", operations / seconds / 1e9, bytes / seconds / 1e9);
  }
};

/// Equal for programs with the same kernels, whatever their weights.
std::string fingerprint_of(const vm::Program& program) {
  return fmt::format("{:016x}", checksum_of([&](const ByteSink& sink) {
                       sink(program.native_code);
                       std::ranges::for_each(program.device_modules, sink);
                       for (const vm::KernelInfo& kernel : program.kernels)
                         sink(kernel.symbol + kernel.schedule + kernel.origin);
                     }));
}

CallProfile add_up(const Json& trace, const vm::Program& program) {
  const Json& about = trace.at("otherData");
  if (about.at("program") != fingerprint_of(program)) {
    fail(
        "it is the trace of another model, or of one that was compiled differently\nnote: write "
        "one of this model with `supple bench --trace`, or measure it here with --profile");
  }
  CallProfile profile{{program.functions.at(about.at("function").get<size_t>()).name,
                       about.at("sizes").get<SymbolValues>()},
                      std::vector<KernelProfile>(program.kernels.size())};
  for (const Json& event : trace.at("traceEvents")) {
    KernelProfile& kernel = profile.kernels.at(event.at("args").at("index").get<size_t>());
    ++kernel.calls;
    kernel.seconds += std::max(event.at("dur").get<double>(), 0.0) / 1e6;
  }
  return profile;
}

}  // namespace

void print_profile(const vm::Program& program, const std::vector<KernelProfile>& profile,
                   size_t runs, const std::vector<KernelEvent>& trace) {
  std::vector<Totals> totals(profile.size());
  Totals all;
  const std::vector<std::optional<Counts>> counts = count(program, trace);
  for (size_t i = 0; i < trace.size(); ++i) {
    totals[trace[i].kernel].add(counts[i].value_or(Counts()));
    all.add(counts[i].value_or(Counts()));
  }
  std::vector<size_t> order(profile.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return profile[i].seconds; });
  const auto per_run = [&](auto sum) {
    return static_cast<double>(sum) / static_cast<double>(runs);
  };
  double all_seconds = 0;
  for (const KernelProfile& entry : profile) all_seconds += per_run(entry.seconds);

  fmt::print("{:>10} {:>6} {:>7} {:>8} {:>7}  {:20} {:24} {}\n", "ms", "%", "calls", "GFLOP/s",
             "GB/s", "kernel", "schedule", "origin");
  for (const size_t i : order) {
    if (profile[i].calls == 0) continue;
    const vm::KernelInfo& kernel = program.kernels[i];
    const double seconds = per_run(profile[i].seconds);
    std::string origin = kernel.origin;
    std::ranges::replace_if(origin, [](unsigned char c) { return c < ' '; }, ' ');
    fmt::print("{:10.4f} {:6.1f} {:7g} {}  {:20} {:24} {}\n", seconds * 1e3,
               all_seconds > 0 ? 100 * seconds / all_seconds : 0, per_run(profile[i].calls),
               totals[i].rates(seconds), kernel.symbol, kernel.schedule, origin);
  }
  fmt::print("{:10.4f} {:14} {}  in all kernels\n", all_seconds * 1e3, "", all.rates(all_seconds));
}

void write_chrome_trace(const std::filesystem::path& path, const vm::Program& program,
                        const MeasuredCall& call, const std::vector<KernelEvent>& trace) {
  const std::vector<std::optional<Counts>> counts = count(program, trace);
  const Json about{{"program", fingerprint_of(program)},
                   {"function", &program.function(call.function) - program.functions.data()},
                   {"sizes", call.sizes}};
  write_file(path, [&](const ByteSink& sink) {
    std::string text = fmt::format(
        R"({{"displayTimeUnit": "ms", "otherData": {}, "traceEvents": [)", json_text(about));
    for (size_t i = 0; i < trace.size(); ++i) {
      const vm::KernelInfo& kernel = program.kernels[trace[i].kernel];
      Json details{
          {"kernel", kernel.symbol}, {"schedule", kernel.schedule}, {"index", trace[i].kernel}};
      if (counts[i])
        details.update({{"operations", counts[i]->operations}, {"bytes", counts[i]->bytes}});
      text += i == 0 ? "\n" : ",\n";
      text += json_text({{"name", kernel.origin.empty() ? kernel.symbol : kernel.origin},
                         {"cat", kernel.library.empty() ? "kernel" : kernel.library},
                         {"ph", "X"},
                         {"ts", trace[i].start * 1e6},
                         {"dur", trace[i].seconds * 1e6},
                         {"pid", 1},
                         {"tid", 1},
                         {"args", details}});
      constexpr size_t most_pending = 1 << 16;
      if (text.size() > most_pending) sink(std::exchange(text, {}));
    }
    sink(text + "\n]}\n");
  });
}

CallProfile read_chrome_trace(const std::filesystem::path& path, const vm::Program& program) {
  const std::string text = read_file(path);
  return with_context(fmt::format("cannot use \"{}\"", path.string()), [&] {
    constexpr std::string_view malformed =
        "it is not a trace that `supple run --trace` or `supple bench --trace` of this release "
        "wrote";
    try {
      return add_up(Json::parse(text), program);
    } catch (const Json::exception&) {
      fail("{}", malformed);
    } catch (const std::out_of_range&) {
      fail("{}", malformed);
    }
  });
}

}  // namespace supple::tools
