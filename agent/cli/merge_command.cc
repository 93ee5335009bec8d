#include <fmt/format.h>

#include "merger.h"
#include "reading_options.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack merge web-*.tar.gz -o all.tar.gz
  profpack merge cpu.1.pb.gz cpu.2.pb.gz heap.pb.gz -o bundle.tar

Each profile is the exact sum of the inputs. One that is damaged is skipped and named.)";

struct MergeOptions {
  std::vector<std::string> bundles;
  OutputOptions output;
};

void add_or_skip(Merger& merger, const std::string& path) {
  Input input;
  std::string problem;
  try {
    input = read_input(path);
    if (!input.damage.empty()) problem = "it is damaged: " + damage_text(input);
  } catch (const std::runtime_error& error) {
    problem = error.what();
  }
  if (problem.empty()) {
    merger.add(std::move(input));
    return;
  }
  print_message(fmt::format("skipped {}: {}", path, problem));
  merger.skip(path, problem);
}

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
  Merger merger;
  for (const std::string& path : options.bundles) add_or_skip(merger, path);
  if (merger.added() == 0) {
    throw std::runtime_error{"no input is whole; profpack show yields what there is in each"};
  }
  const bool is_complete = merger.is_complete();
  const Bundle bundle = pack(std::move(merger).finish());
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
          .options = Options{{"BUNDLE", &options->bundles, "", "Bundles or profiles"}} +
                     bundle_options(options->output,
                                    "Exit with 3 if an input or one of its profiles is left out"),
          .run = [options] { return merge(*options); }};
}

}  // namespace profpack
