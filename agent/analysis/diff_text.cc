#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "agent/analysis/diff.h"
#include "agent/report/call_site.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

using Diff = views::Diff;

constexpr int kMostStackFrames = 8;

class Printer {
 public:
  explicit Printer(Style style) : style_(style) {}

  std::string print(const Diff& diff) && {
    add_input("old", diff.before());
    add_input("new", diff.after());
    add_process(diff);
    for (const Diff::Profile& profile : diff.profiles()) add_profile(profile);
    if (!diff.not_compared().empty()) text_ += "\n";
    for (const Diff::Omission& omission : diff.not_compared()) {
      line("{} is not compared, because {}", omission.name(), omission.reason());
    }
    return std::move(text_);
  }

 private:
  static constexpr std::string_view kBold = "1";
  static constexpr std::string_view kRed = "31";
  static constexpr std::string_view kGreen = "32";

  template <typename... Arguments>
  void line(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
    text_ += fmt::format(format, std::forward<Arguments>(arguments)...) + "\n";
  }

  [[nodiscard]] std::string painted(std::string_view code, const std::string& text) const {
    return style_ == Style::kColored ? fmt::format("\x1b[{}m{}\x1b[0m", code, text) : text;
  }

  [[nodiscard]] std::string signed_text(double change, std::string_view unit, int width = 0) const {
    if (change == 0) return fmt::format("{:>{}}", "0", width);
    const std::string text = (change > 0 ? "+" : "") + value_text(change, unit);
    return painted(change > 0 ? kRed : kGreen, fmt::format("{:>{}}", text, width));
  }

  [[nodiscard]] std::string change_text(const Diff::Change& change, std::string_view unit) const {
    if (change.change() == 0) return value_text(change.after(), unit) + ", unchanged";
    std::string text =
        fmt::format("{} -> {}, {}", value_text(change.before(), unit),
                    value_text(change.after(), unit), signed_text(change.change(), unit));
    if (change.before() <= 0) return text;
    return text + fmt::format(" ({:+.1f}%)", 100 * change.change() / change.before());
  }

  void add_input(std::string_view age, const Diff::Input& input) {
    std::vector<std::string> facts{input.name()};
    if (input.has_pid()) facts.push_back(fmt::format("{} (pid {})", input.process(), input.pid()));
    if (!input.host().empty()) facts.push_back("on " + input.host());
    if (!input.time().empty()) facts.push_back(input.time());
    if (!input.damage().empty()) facts.push_back(painted(kRed, "damaged"));
    line("{}: {}", age, join(facts, ", "));
  }

  void add_process(const Diff& diff) {
    if (diff.same_process() && diff.seconds_apart() != 0) {
      line("The same process, {} {}.", value_text(std::abs(diff.seconds_apart()), "seconds"),
           diff.seconds_apart() > 0 ? "later" : "earlier");
    }
    for (const std::string& alarm : diff.new_alarms()) {
      line("{} {}", painted(kRed, "new alarm:"), alarm);
    }
    for (const std::string& alarm : diff.ended_alarms()) line("only in the old one: {}", alarm);
    if (std::max(diff.processes().before(), diff.processes().after()) > 1) {
      line("processes: {}; the figures below are of them all",
           change_text(diff.processes(), "count"));
    }
    if (diff.has_resident_bytes()) {
      line("resident memory: {}", change_text(diff.resident_bytes(), "bytes"));
    }
    if (diff.has_threads()) line("threads: {}", change_text(diff.threads(), "count"));
    if (diff.has_descriptors()) line("descriptors: {}", change_text(diff.descriptors(), "count"));
  }

  void add_profile(const Diff::Profile& profile) {
    const std::string& unit = profile.unit();
    line("\n{} ({}): {}", painted(kBold, profile.name()), profile.sample_type(),
         change_text(profile.total(), unit));
    for (const std::string& note : profile.notes()) line("  note: {}", note);
    if (profile.grew().empty() && profile.shrank().empty()) return;

    constexpr int kWidth = 11;
    line("{0:>{4}} {1:>{4}} {2:>{4}}  {3}", "flat", "cumulative", "flat now", "function", kWidth);
    for (const auto* list : {&profile.grew(), &profile.shrank()}) {
      for (const Diff::Function& function : *list) {
        line("{} {} {:>{}}  {}", signed_text(function.flat().change(), unit, kWidth),
             signed_text(function.cumulative().change(), unit, kWidth),
             value_text(function.flat().after(), unit), kWidth, short_name(function.name()));
      }
    }
    const auto& stack = profile.stack();
    if (stack.empty()) return;
    std::vector<std::string> names(std::min(stack.size(), kMostStackFrames));
    std::transform(stack.begin(), stack.begin() + std::ssize(names), names.begin(), short_name);
    line("  the stack that grew most, by {}: {}{}",
         value_text(profile.stack_value().change(), unit), join(names, " < "),
         stack.size() > kMostStackFrames ? " < ..." : "");
  }

  Style style_;
  std::string text_;
};

}  // namespace

std::string diff_text(const Diff& diff, Style style) { return Printer{style}.print(diff); }

}  // namespace profpack
