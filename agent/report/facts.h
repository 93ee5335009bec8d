// The manifest in words, for the summary and the report. Text about an absent field is empty. It
// may hold any bytes, so whoever shows it must escape it.
#pragma once

#include <concepts>
#include <optional>
#include <string>
#include <vector>

#include "agent/report/timeline.h"

namespace profpack {

// Joins the parts that are not empty.
std::string joined(const std::vector<std::string>& parts, std::string_view separator = ", ");

// "1 thread", "2 processes"
std::string counted(double count, std::string_view noun);
std::string counted(std::integral auto count, std::string_view noun) {
  return counted(static_cast<double>(count), noun);
}

std::string subject_of(const manifest::Manifest& manifest);  // "redis-server"
// The process; or for a merged bundle its programs, since no one of them stands for the rest.
std::string title_of(const manifest::Manifest& manifest);
std::string setting_of(const manifest::Manifest& manifest);  // "pid 812 on db1, 2026-01-02 ..."
std::string period_text(const std::string& start, const std::string& end);

// The first two are alarms.
enum class Severity : std::uint8_t { kCritical, kWarning, kInfo };
Severity severity_of(const manifest::Finding& finding);
bool is_alarm(const manifest::Finding& finding);
std::string_view name_of(Severity severity);

// The most serious first.
std::vector<const manifest::Finding*> ranked_findings(const manifest::Manifest& manifest);

// "db1, pid 812", where the bundle has more than one of either.
std::string place_of(const manifest::Finding& finding, const manifest::Manifest& manifest);

// "no profile could be collected: <why>; <remedy>". Empty if one was, or none was asked for.
std::string failure_of(const manifest::Manifest& manifest);

// What to say in place of alarms. A bundle that nobody checked is not called healthy.
std::string all_clear(const manifest::Manifest& manifest);

// Of all the processes. Empty unless it is known with a shared page counted once.
std::optional<double> resident_bytes_of(const manifest::Manifest& manifest);

// "61.2 MiB resident in 14 processes"
std::string resident_text(const manifest::Memory& memory);

struct Death {
  Severity severity;
  std::string text;
};
std::optional<Death> death_of(const manifest::Manifest& manifest);

struct Fact {
  std::string label;
  std::string text;
};
std::vector<Fact> capture_facts(const manifest::Manifest& manifest);
std::vector<Fact> host_facts(const manifest::Manifest& manifest);

// A profile that is absent, partial or unreadable.
struct Gap {
  std::string profiles;  // those that share this reason
  std::string status;
  std::string reason;
  std::string remedy;
};

struct ShownProfile {
  manifest::Profile entry;
  Stacks stacks;
  std::int64_t duration_ns = 0;
  std::optional<Timeline> timeline;

  [[nodiscard]] std::string total_text() const;  // "1.20s", "5 threads"
  [[nodiscard]] std::string about() const;       // what it covers, where it is from, how whole
};

struct ProfileSurvey {
  std::vector<ShownProfile> shown;        // in the manifest's order
  std::vector<manifest::Profile> opaque;  // present, but for another tool to open
  std::vector<Gap> gaps;
};
ProfileSurvey survey_profiles(const Contents& contents);

// "12,000 events. Open profiles/trace.pb.gz in Perfetto."
std::string opaque_text(const manifest::Profile& entry);

}  // namespace profpack
