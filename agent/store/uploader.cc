#include "agent/store/uploader.h"

#include <fmt/format.h>

#include "agent/bundle/bundle.h"
#include "agent/bundle/input_files.h"
#include "agent/formats/gzip.h"
#include "agent/net/server_url.h"
#include "collectors/base/obstacle.h"

namespace profpack {
namespace {

// Makes text safe in a key. Slashes go, so that a process's name cannot choose a folder.
std::string key_part(std::string text) {
  constexpr std::size_t kLongest = 100;
  text = safe_in_names(text.substr(0, kLongest));
  if (text.starts_with('.')) text.front() = '_';
  return text.empty() ? "unknown" : text;
}

std::string_view suffix_of(std::string_view archive) {
  if (is_gzip(archive)) return ".tar.gz";
  return archive.starts_with("\x28\xb5\x2f\xfd") ? ".tar.zst" : ".tar";
}

// <service>/<UTC time>-<host>-<pid>-<hash>.tar.gz. Hosts may share a name, and containers a pid.
std::string key_of(const manifest::Manifest& manifest, std::string_view archive) {
  const manifest::Process& root = manifest.processes(0);
  const auto service = manifest.tags().find("service");
  return fmt::format("{}/{}-{}-{}-{}{}",
                     key_part(service != manifest.tags().end() ? service->second : root.name()),
                     key_part(compact_start(manifest)), key_part(manifest.host()), root.pid(),
                     short_hash(archive), suffix_of(archive));
}

}  // namespace

Uploader::Uploader(const std::string& url) {
  if (is_s3_url(url)) {
    bucket_.emplace(url);
  } else if (ServerUrl::parse(url)) {
    link_ = url;
  } else {
    throw BadInput{"--upload: write s3://bucket/prefix, or a signed https:// link in quotes"};
  }
}

std::string Uploader::send(const std::string& path, const IsCancelled& is_cancelled) const {
  const std::string archive = read_whole_file(path);
  const manifest::Manifest manifest = read_bundle(archive).manifest;
  if (!bucket_) {
    ask_store({.url = link_, .body = archive}, is_cancelled);
    return "the link at " + ServerUrl::parse(link_).value_or(ServerUrl{}).host;
  }
  const std::string& prefix = bucket_->prefix();
  const std::string key = (prefix.empty() ? "" : prefix + "/") + key_of(manifest, archive);
  try {
    bucket_->put(key, archive, is_cancelled);
  } catch (const StoreError&) {
    throw;
  } catch (const std::runtime_error& in_settings) {
    throw StoreError{in_settings.what(), 0};
  }
  return bucket_->url_of(key);
}

}  // namespace profpack
