#include <fmt/format.h>

#include "agent/cli/reading_options.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack merge web-*.tar.gz -o all.tar.gz
  profpack merge s3://profiles/prod/redis-server --since 1h --tag zone=a -o hour.tar.gz
  profpack merge cpu.1.pb.gz cpu.2.pb.gz heap.pb.gz -o bundle.tar

Each profile is the exact sum over processes, and hosts that stand out are named.
A damaged input is skipped and named.)";

struct MergeOptions {
  std::vector<std::string> bundles;
  SelectionOptions selection;
  OutputOptions output;
};

void print_outcome(const manifest::Manifest& manifest) {
  for (const manifest::Profile& profile : manifest.profiles()) {
    const std::string total = profile.has_path() ? value_text(profile.total(), profile.unit()) : "";
    print_status(fmt::format("{:<12} {:<12}{}{}{}\n", profile.name(), profile.status(), total,
                             total.empty() || profile.reason().empty() ? "" : "; ",
                             profile.reason()));
  }
  for (const std::string& note : manifest.notes()) print_status("note: " + note + "\n");
}

int merge(const MergeOptions& options) {
  if (options.bundles.empty()) throw BadInput{"give the bundles to merge, and -o FILE"};
  Destination destination{options.output.store.file, options.output.store.force};
  auto [contents, is_complete] =
      merge_selected(options.bundles, options.selection, options.output.quiet);
  const Bundle bundle = pack(std::move(contents));
  if (!options.output.quiet || !is_complete) print_outcome(bundle.manifest);
  write_bundle(bundle, destination, "merged-", options.output);
  return options.output.strict && !is_complete ? kIncomplete : kSuccess;
}

}  // namespace

Command merge_command() {
  const auto options = std::make_shared<MergeOptions>();
  return {.name = "merge",
          .summary = "Add up bundles or profiles into one bundle",
          .examples = kExamples,
          .options = Options{{"BUNDLE", &options->bundles, "",
                              "Bundles, profiles, folders or s3:// prefixes"}} +
                     options_of(options->selection) +
                     bundle_options(options->output,
                                    "Exit with 3 if an input or one of its profiles is left out"),
          .run = [options] { return merge(*options); }};
}

}  // namespace profpack
