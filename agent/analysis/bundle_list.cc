#include "agent/analysis/bundle_list.h"

#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "agent/bundle/input_files.h"
#include "agent/store/bucket.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

namespace fs = std::filesystem;
using Listed = std::vector<ListedBundle>;

void add(Listed& listed, ListedBundle bundle) {
  if (listed.size() == kMostBundles) {
    throw std::runtime_error{fmt::format(
        "there are more than {} bundles, which is the limit; choose fewer with --since and --until",
        kMostBundles)};
  }
  listed.push_back(std::move(bundle));
}

void list_store(const std::string& url, const Selector& selector, Listed& listed) {
  const Bucket bucket{url};
  const std::string& prefix = bucket.prefix();
  bucket.list(prefix, [&](const std::string& key) {
    // `prod` is a folder or one object, and never `production`.
    const bool is_inside = prefix.empty() || key.starts_with(prefix + "/");
    if (key != prefix && !(is_inside && is_named_as_archive(key))) return;
    const auto time = moment_in_name(key);
    if (time && !selector.spans(*time)) return;
    const std::string name = printable(bucket.url_of(key));
    add(listed, {name, time, key != prefix, [bucket, key, name] {
                   return as_input(read_contents(bucket.get(key), name), name);
                 }});
  });
}

// False if it has no archives, or is itself one that has been unpacked.
bool list_folder(const fs::path& folder, const Selector& selector, Listed& listed) {
  if (std::error_code ignored;
      !fs::is_directory(folder, ignored) || fs::exists(folder / kManifestPath, ignored)) {
    return false;
  }
  std::vector<std::string> paths;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator{folder}) {
    const std::string name = entry.path().filename();
    if (!name.starts_with('.') && is_named_as_archive(name) && entry.is_regular_file()) {
      paths.push_back(entry.path());
    }
  }
  std::ranges::sort(paths);
  for (const std::string& path : paths) {
    // A file's name has its start or its end, so it can only show that it started too early.
    const auto time = moment_in_name(path);
    if (time && selector.since && *time < *selector.since) continue;
    add(listed, {printable(path), time, true, [path] { return read_input(path); }});
  }
  return !paths.empty();
}

}  // namespace

bool Selector::admits(const manifest::Manifest& manifest) const {
  const auto start = parse_stamp(manifest.start());
  if ((since || until) && (!start || !spans(*start))) return false;
  return std::ranges::all_of(tags, [&](const auto& wanted) {
    const auto found = manifest.tags().find(wanted.first);
    return found != manifest.tags().end() && found->second == wanted.second;
  });
}

Listed list_bundles(const std::vector<std::string>& places, const Selector& selector) {
  Listed listed;
  for (const std::string& place : places) {
    if (is_s3_url(place)) {
      list_store(place, selector, listed);
    } else if (!list_folder(place, selector, listed)) {
      std::error_code ignored;
      add(listed, {place, moment_in_name(place), false, [place] { return read_input(place); },
                   place == "-" || fs::is_fifo(place, ignored)});
    }
  }
  return listed;
}

}  // namespace profpack
