// What show, diff, merge and symbolize share.
#pragma once

#include <unistd.h>

#include <cstdio>

#include "agent/analysis/input.h"
#include "agent/analysis/merge_all.h"
#include "agent/analysis/top.h"
#include "agent/bundle/destination.h"
#include "agent/cli/common_options.h"
#include "agent/cli/console.h"
#include "agent/report/pack.h"
#include "agent/report/summary.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/units.h"

namespace profpack {

// Which bundles to take from folders and s3:// prefixes, as it was typed.
struct SelectionOptions {
  std::optional<std::string> since;
  std::optional<std::string> until;
  std::vector<std::string> tags;
  std::optional<std::string> repeats;
};

Options options_of(SelectionOptions& selection);

// Tells of progress and of skipped bundles on standard error. Throws BadInput.
Merged merge_selected(const std::vector<std::string>& places, const SelectionOptions& options,
                      bool is_quiet);

// One bundle as it is, or several as their merge.
Input read_selected(const std::string& place, const SelectionOptions& options);

inline constexpr std::string_view kFormatChoice = "format";

// How show and diff answer.
struct ViewOptions {
  std::optional<std::string> profile;
  std::optional<std::string> sample_type;
  std::optional<std::string> top;
  bool cumulative = false;
  bool json = false;
  std::optional<std::string> html;
  bool force = false;

  [[nodiscard]] Listing listing(std::size_t usual_top) const {
    const std::size_t most = top ? parse_count(*top, "--top", 0, 1'000'000'000) : usual_top;
    return {sample_type, cumulative ? Ranking::kCumulative : Ranking::kFlat,
            most == 0 ? SIZE_MAX : most};
  }
};

inline Options listing_options(ViewOptions& view, std::string top_help) {
  return {{"sample-type", &view.sample_type, "TYPE",
           "The value to read, such as alloc_space [the one that pprof opens on]"},
          {"top", &view.top, "N", std::move(top_help)},
          {"cumulative", &view.cumulative, "", "Rank functions with all that they call"}};
}

inline Options format_options(ViewOptions& view, std::string html_help) {
  return {{"json", &view.json, "", "Print JSON", 0, kFormatChoice},
          {"html", &view.html, "FILE", std::move(html_help), 0, kFormatChoice},
          {"force", &view.force, "", "Overwrite that file if it exists"}};
}

// For the commands that write a bundle.
struct OutputOptions : Reporting {
  StoreOptions store;
};

inline Options bundle_options(OutputOptions& output, std::string strict_help) {
  return options_of(output.store, "A .tar, .tar.gz, .tgz or .tar.zst file, or - for stdout") +
         Options{{"strict", &output.strict, "", std::move(strict_help)},
                 quiet_option(output.quiet)};
}

inline Style output_style() {
  const bool has_color =
      isatty(STDOUT_FILENO) != 0 && variable("NO_COLOR").empty() && variable("TERM") != "dumb";
  return has_color ? Style::kColored : Style::kPlain;
}

inline void print_output(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
}

// A full disk must not pass for a short answer.
inline void finish_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
    throw_errno("cannot write to standard output");
  }
}

// Prints the input's damage, and returns whether it has any.
inline bool tell_damage(const Input& input) {
  if (!input.damage.empty()) print_message(input.name + " is damaged: " + damage_text(input));
  return !input.damage.empty();
}

// `prefix` keeps the default name unlike a capture's, so that retention never prunes the file.
inline void write_bundle(const Bundle& bundle, Destination& destination, const std::string& prefix,
                         const OutputOptions& output) {
  const auto path = destination.write(write_archive(bundle.entries, destination.compression()),
                                      prefix + default_file_name(bundle.manifest));
  if (path && !output.quiet) print_output(*path + "\n");
  finish_output();
}

}  // namespace profpack
