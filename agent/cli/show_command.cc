#include <fmt/format.h>

#include "agent/cli/reading_options.h"
#include "agent/formats/json.h"
#include "agent/report/html.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack show bundle.tar.gz
  profpack show bundle.tar.gz --profile heap --sample-type inuse_objects
  profpack show bundle.tar.gz --profile cpu --folded | flamegraph.pl > cpu.svg
  profpack show s3://profiles/prod/redis-server --since 10m
  profpack show influxdb-profiles.tar --html report.html

Several bundles are shown as their merge.
It also reads unpacked bundles, InfluxDB's bundles, and loose pprof, Go and gperftools profiles.
Exit status: 0 shown, 1 unreadable, 2 wrong usage, 3 shown, but cut short or altered.)";

constexpr std::size_t kUsualTop = 20;

struct ShowOptions {
  std::optional<std::string> bundle;
  SelectionOptions selection;
  ViewOptions view;
  bool folded = false;
};

// The one that was asked for; without a name, the only one, or else cpu.
std::string chosen_profile(const Contents& contents, const ViewOptions& view) {
  if (view.profile) return find_profile(contents, *view.profile);
  if (contents.profiles.size() == 1)
    return find_profile(contents, contents.profiles.begin()->first);
  if (contents.profiles.contains("cpu")) return find_profile(contents, "cpu");
  throw BadInput{"say which profile, as in --profile heap"};
}

// The manifest's keys and those of `shown`, in one object.
std::string joined_json(const manifest::Manifest& manifest, const views::Shown& shown) {
  const std::string first = to_json(manifest);
  return first.substr(0, first.rfind("\n}")) + "," + to_json(shown).substr(1);
}

std::string json_of(const Input& input, const ViewOptions& view, const Listing& listing) {
  const Contents& contents = input.contents;
  const std::string only = view.profile || view.sample_type ? chosen_profile(contents, view) : "";
  views::Shown shown;
  shown.mutable_damage()->Add(input.damage.begin(), input.damage.end());
  for (const manifest::Profile& entry : contents.manifest.profiles()) {
    const pprof::Profile* message = message_of(contents, entry.name());
    if (message != nullptr && (only.empty() || entry.name() == only)) {
      shown.mutable_top()->Add(top_of(entry.name(), stacks_of(*message), listing));
    }
  }
  return joined_json(contents.manifest, shown);
}

void print_profile(const Contents& contents, const ShowOptions& options, const Listing& listing) {
  const std::string name = chosen_profile(contents, options.view);
  const Stacks stacks = stacks_of(*message_of(contents, name));
  if (options.folded) {
    fold(stacks, column_of(stacks, listing), print_output);
  } else {
    print_output(top_text(top_of(name, stacks, listing)));
  }
  finish_output();
  for (const manifest::Profile& entry : contents.manifest.profiles()) {
    if (entry.name() != name) continue;
    if (entry.estimated()) print_message(name + " is estimated, by sampling from outside");
    if (entry.status() == "partial") print_message(name + " is partial: " + entry.reason());
  }
}

int show(const ShowOptions& options, bool asks_for_listing) {
  const ViewOptions& view = options.view;
  if (!options.bundle) throw BadInput{"give a BUNDLE: a file, a folder, or - for standard input"};
  if (view.html && asks_for_listing) {
    throw BadInput{"--html shows every profile and function; leave out the options that choose"};
  }
  const Listing listing = view.listing(kUsualTop);
  std::optional<Destination> page;
  if (view.html) page.emplace(view.html, view.force, Destination::Form::kPage);

  const Input input = read_selected(*options.bundle, options.selection);
  try {
    if (page) {
      if (const auto path = page->write(report_html(input.contents), ""))
        print_output(*path + "\n");
    } else if (view.json) {
      print_output(json_of(input, view, listing));
    } else if (asks_for_listing || options.folded) {
      print_profile(input.contents, options, listing);
    } else {
      print_output(summary_text(input.contents, output_style()));
    }
    finish_output();
  } catch (const std::exception&) {
    tell_damage(input);  // the damage may be the cause
    throw;
  }
  return tell_damage(input) ? kIncomplete : kSuccess;
}

}  // namespace

Command show_command() {
  const auto options = std::make_shared<ShowOptions>();
  const Options listing =
      Options{{"profile", &options->view.profile, "NAME", "List this profile's top functions"}} +
      listing_options(options->view, fmt::format("How many to list; 0 for all [{}]", kUsualTop));
  const Options formats =
      Options{{"folded", &options->folded, "", "Print the profile's stacks for flame-graph tools",
               0, kFormatChoice}} +
      format_options(options->view, "Write the report to this file, or - for stdout");
  return {.name = "show",
          .summary = "Check a bundle or a profile, and say what is in it",
          .examples = kExamples,
          .options = Options{{"BUNDLE", &options->bundle, "",
                              "A file, a folder, an s3:// prefix, or - for stdin"}} +
                     options_of(options->selection) + listing + formats,
          .run = [options, listing] {
            return show(*options, std::ranges::any_of(listing, &Option::is_given));
          }};
}

}  // namespace profpack
