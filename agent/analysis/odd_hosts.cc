#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "agent/analysis/merger.h"
#include "agent/findings/finding.h"
#include "agent/report/call_site.h"

namespace profpack {
namespace {

constexpr std::size_t kLeastHosts = 3;
constexpr std::size_t kMostFunctionsShown = 5;
constexpr double kDeviations = 4;
constexpr double kLeastExcess = 0.3;  // of the usual host's total
constexpr double kLeastPart = 0.01;   // the same, for one function
constexpr double kIdleShare = 0.25;

struct Measure {
  const char* profile;
  const char* column;
  const char* noun;
  std::string_view unit;
  double floor;  // smaller totals are ignored
};

constexpr std::array kMeasures{Measure{"cpu", "cpu", "CPU", "cores", 0.1},
                               Measure{"heap", "inuse_space", "live heap", "bytes", 32 << 20},
                               Measure{"goroutine", "goroutine", "threads", "count", 30}};

struct Spread {
  double median = 0;
  double deviation = 0;  // a robust estimate of the standard deviation
};

double median_of(std::vector<double>& values) {
  const auto middle = values.begin() + (std::ssize(values) - 1) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

// The hosts that are not among `values` have 0.
Spread spread_of(std::vector<double> values, std::size_t hosts) {
  constexpr double kNormalScale = 1.48;
  if (values.size() * 2 <= hosts) return {};
  values.resize(hosts);
  const double median = median_of(values);
  for (double& value : values) value = std::abs(value - median);
  return {median, kNormalScale * median_of(values)};
}

class Comparison {
 public:
  Comparison(const Measure& measure, const pprof::Profile& profile,
             const std::map<std::string, double>& weights)
      : measure_(measure),
        stacks_(stacks_of(profile)),
        period_(static_cast<double>(profile.period())) {
    const auto column = stacks_.column_named(measure.column);
    for (const auto& [name, weight] : weights) {
      if (column && weight > 0 && !name.empty()) hosts_[name].weight = weight;
    }
    const SiteFinder sites{stacks_};
    for (const Stacks::Sample& sample : stacks_.samples) {
      const auto host = hosts_.find(stacks_.label(sample, "host"));
      if (!column || host == hosts_.end()) continue;
      const double value = static_cast<double>(sample.values[*column]) / host->second.weight;
      host->second.total += value;
      host->second.functions[sites.from_site(sample.frames).front()] += value;
    }
  }

  void add_findings(manifest::Manifest& manifest) {
    if (hosts_.size() < kLeastHosts) return;
    std::vector<double> totals;
    std::map<std::uint32_t, std::vector<double>> values;
    for (const auto& [name, host] : hosts_) {
      totals.push_back(host.total);
      for (const auto& [function, value] : host.functions) values[function].push_back(value);
    }
    total_ = spread_of(std::move(totals), hosts_.size());
    for (auto& [function, each] : values)
      usual_[function] = spread_of(std::move(each), hosts_.size());

    std::vector<Verdict> verdicts;
    for (const auto& [name, host] : hosts_) {
      if (Verdict verdict = judge(name, host); verdict.size > 0)
        verdicts.push_back(std::move(verdict));
    }
    std::ranges::stable_sort(verdicts, std::greater{}, &Verdict::size);
    for (const Verdict& verdict : verdicts) tell(verdict, manifest);
  }

 private:
  struct Host {
    double weight = 0;
    double total = 0;
    std::map<std::uint32_t, double> functions;
  };
  struct Verdict {
    std::string host;
    double size = 0;                                         // 0 for a host like the rest
    std::vector<std::pair<double, std::uint32_t>> excesses;  // by function, the largest first
  };

  // The tolerance. It is never below the sampling error, even if the hosts happen to agree.
  [[nodiscard]] double noise(const Host& host, double value, const Spread& usual) const {
    return kDeviations *
           std::max(usual.deviation, std::sqrt(std::abs(value) * period_ / host.weight));
  }

  [[nodiscard]] Verdict judge(const std::string& name, const Host& host) const {
    const double scale = std::max(total_.median, measure_.floor);
    Verdict verdict{name};
    for (const auto& [function, value] : host.functions) {
      const Spread& usual = usual_.at(function);
      const double excess = value - usual.median;
      if (excess < std::max(noise(host, value, usual), kLeastPart * scale)) continue;
      verdict.excesses.emplace_back(excess, function);
      verdict.size += excess;
    }
    std::ranges::sort(verdict.excesses, std::greater{});
    if (verdict.size >= kLeastExcess * scale) return verdict;
    // Its load may be spread too thinly for any one function to show.
    const double change = std::abs(host.total - total_.median);
    const bool is_far = host.total < kIdleShare * total_.median || host.total > 2 * total_.median;
    const bool is_odd = is_far && change >= measure_.floor &&
                        change > noise(host, std::max(host.total, total_.median), total_);
    verdict.size = is_odd ? change : 0;
    return verdict;
  }

  [[nodiscard]] std::string amount(double value) const {
    if (measure_.unit == "cores") return fmt::format("{:.2f} cores", value);
    return value_text(value, measure_.unit);
  }

  void tell(const Verdict& verdict, manifest::Manifest& manifest) const {
    const Host& host = hosts_.at(verdict.host);
    const auto name_of = [&](std::uint32_t function) { return stacks_.functions[function].name; };
    manifest::Finding& finding = add_finding(
        manifest, kOddHostKind, Severity::kWarning,
        fmt::format("stands out from {} hosts in {}: {}, where {} is usual{}", hosts_.size(),
                    measure_.noun, amount(host.total), amount(total_.median),
                    verdict.excesses.empty()
                        ? ""
                        : "; above all in " + name_of(verdict.excesses[0].second)));
    finding.set_host(verdict.host);
    for (const auto& [excess, function] :
         verdict.excesses | std::views::take(kMostFunctionsShown)) {
      add_evidence(finding, fmt::format("{}: {}, where {} is usual", name_of(function),
                                        amount(host.functions.at(function)),
                                        amount(usual_.at(function).median)));
    }
  }

  const Measure& measure_;
  Stacks stacks_;
  double period_;
  std::map<std::string, Host, std::less<>> hosts_;
  Spread total_;
  std::map<std::uint32_t, Spread> usual_;
};

}  // namespace

void add_odd_hosts(Contents& contents, const HostWeights& weights) {
  for (const Measure& measure : kMeasures) {
    const pprof::Profile* profile = message_of(contents, measure.profile);
    const auto hosts = weights.find(measure.profile);
    if (is_contradicted(contents.manifest, measure.profile)) continue;
    if (profile == nullptr || hosts == weights.end() || hosts->second.size() < kLeastHosts)
      continue;
    survive(contents.manifest, "the hosts that stand out",
            [&] { Comparison{measure, *profile, hosts->second}.add_findings(contents.manifest); });
  }
}

}  // namespace profpack
