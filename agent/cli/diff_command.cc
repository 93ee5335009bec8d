#include <fmt/format.h>

#include "agent/analysis/diff.h"
#include "agent/cli/reading_options.h"
#include "agent/formats/json.h"
#include "agent/report/html.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack diff monday.tar.gz tuesday.tar.gz
  profpack diff monday.tar.gz tuesday.tar.gz --profile heap --cumulative
  profpack diff v1.tar.gz v2.tar.gz --html change.html
  profpack diff bundles bundles --old-tag version=1 --tag version=2

Functions are matched by name, and the old CPU profile is scaled to the new one's length.
Exit status: 0 compared, 1 not, 2 wrong usage, 3 compared, but an input is cut short or altered.)";

constexpr std::size_t kTopOfEach = 5;
constexpr std::size_t kTopOfOne = 20;

struct DiffOptions {
  std::optional<std::string> before;
  std::optional<std::string> after;
  SelectionOptions selection;
  SelectionOptions of_old;
  ViewOptions view;
};

SelectionOptions selection_of_old(const DiffOptions& options) {
  SelectionOptions selection = options.selection;
  if (options.of_old.since || options.of_old.until) {
    selection.since = options.of_old.since;
    selection.until = options.of_old.until;
  }
  // A later tag replaces an earlier one with its key.
  selection.tags.insert(selection.tags.end(), options.of_old.tags.begin(),
                        options.of_old.tags.end());
  return selection;
}

Options old_side_options(SelectionOptions& old) {
  return {{"old-since", &old.since, "TIME", "For OLD, instead of --since and --until"},
          {"old-until", &old.until, "TIME", "Likewise"},
          {"old-tag", &old.tags, "KEY=VALUE", "For OLD, instead of the --tag with that key"}};
}

[[noreturn]] void refuse(const views::Diff& diff) {
  std::string reasons;
  for (const views::Diff::Omission& omission : diff.not_compared()) {
    reasons += fmt::format("{}: {}; ", omission.name(), omission.reason());
  }
  throw std::runtime_error{
      fmt::format("nothing can be compared: {}give two that have a profile in common", reasons)};
}

std::string page_of(const views::Diff& diff, const Input& before, const Input& after) {
  DiffSide old_side{before.contents, before.name};
  for (const views::Diff::Profile& profile : diff.profiles()) {
    old_side.scales[profile.name()] = profile.scale();
  }
  return diff_html(old_side, {after.contents, after.name});
}

int diff(const DiffOptions& options) {
  const ViewOptions& view = options.view;
  if (!options.before || !options.after) throw BadInput{"give two bundles: OLD and NEW"};
  if (options.before == "-" && options.after == "-") {
    throw BadInput{"only one of OLD and NEW can be -; name a file for the other"};
  }
  const Listing listing = view.listing(view.profile || view.json ? kTopOfOne : kTopOfEach);
  std::optional<Destination> page;
  if (view.html) page.emplace(view.html, view.force, Destination::Form::kPage);

  SelectionOptions of_old = selection_of_old(options);
  SelectionOptions of_new = options.selection;
  // Both sides use the same --repeats, or one's totals would be compared with the other's span.
  if (!of_new.repeats && (of_old.since || of_new.since)) of_old.repeats = of_new.repeats = "span";
  Input before = read_selected(*options.before, of_old);
  Input after = read_selected(*options.after, of_new);
  const bool is_old_damaged = tell_damage(before);
  const bool is_new_damaged = tell_damage(after);
  const views::Diff changes = compare(before, after, view.profile, listing);
  if (changes.profiles().empty()) refuse(changes);
  if (page) {
    if (const auto path = page->write(page_of(changes, before, after), "")) {
      print_output(*path + "\n");
    }
  } else {
    print_output(view.json ? to_json(changes) : diff_text(changes, output_style()));
  }
  finish_output();
  return is_old_damaged || is_new_damaged ? kIncomplete : kSuccess;
}

}  // namespace

Command diff_command() {
  const auto options = std::make_shared<DiffOptions>();
  const Options formats =
      format_options(options->view, "Write a differential flame graph, or - for stdout");
  const std::string top_help = fmt::format(
      "How many that grew, and that shrank; 0 for all [{}; with --profile or --json {}]",
      kTopOfEach, kTopOfOne);
  return {.name = "diff",
          .summary = "Say what grew and shrank between two bundles",
          .examples = kExamples,
          .options = Options{{"OLD", &options->before, "",
                              "A bundle, a profile, a folder or an s3:// prefix"},
                             {"NEW", &options->after, "", "The one to compare with it"},
                             {"profile", &options->view.profile, "NAME", "Only this profile"}} +
                     options_of(options->selection) + old_side_options(options->of_old) +
                     listing_options(options->view, top_help) + formats,
          .run = [options] { return diff(*options); }};
}

}  // namespace profpack
