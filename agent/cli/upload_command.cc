#include <fmt/format.h>

#include "agent/cli/common_options.h"
#include "agent/cli/console.h"
#include "agent/cli/interrupts.h"
#include "agent/cli/job.h"
#include "agent/schedule/outbox.h"
#include "agent/schedule/stored_bundle.h"
#include "collectors/base/obstacle.h"

namespace profpack {
namespace {

constexpr auto kExamples = R"(Examples:
  profpack upload profpack-*.tar.gz --upload s3://profiles/prod
  profpack upload slow.tar.gz --upload-from link.txt

A bundle that the bucket has already is not stored again.
Exit status: 0 all were uploaded, 2 wrong usage, 4 one was not.)";

struct UploadOptions {
  std::vector<std::string> bundles;
  StoreOptions store;
  bool quiet = false;
  std::optional<std::string> config;
};

int upload(const UploadOptions& options) {
  const auto url = upload_url(options.store);
  if (options.bundles.empty() || !url) throw BadInput{"give the bundles, and --upload URL"};
  const Uploader uploader{*url};
  if (uploader.takes_one_bundle() && options.bundles.size() > 1) {
    throw BadInput{"a link takes one bundle; merge them, or give an s3:// URL"};
  }
  prepare_agent_process();
  int status = kSuccess;
  for (const std::string& path : options.bundles) {
    try {
      const std::string place = uploader.send(path, [] { return false; });
      if (!options.quiet) print_message(fmt::format("uploaded {} to {}", path, place));
      note_as_sent(path);
    } catch (const std::runtime_error& error) {
      print_error(fmt::format("cannot upload {}: {}", path, error.what()));
      status = kNotUploaded;
      if (is_outage(error)) break;
    }
  }
  return status;
}

}  // namespace

Command upload_command() {
  const auto options = std::make_shared<UploadOptions>();
  return {.name = "upload",
          .summary = "Send bundles to an object store, or one to a signed link",
          .examples = kExamples,
          .options = Options{{"BUNDLE", &options->bundles, "", "Bundles"}} +
                     upload_options(options->store) +
                     Options{quiet_option(options->quiet), config_option(options->config)},
          .run = [options] { return upload(*options); }};
}

}  // namespace profpack
