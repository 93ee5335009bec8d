#include "pack.h"

#include "gzip.h"
#include "json.h"

namespace profpack {

Bundle pack(Contents contents) {
  Bundle bundle;
  manifest::Manifest& manifest = contents.manifest;
  manifest.set_format(kBundleFormat);
  manifest.set_version(std::string{profpack_version()});
  for (manifest::Profile& entry : *manifest.mutable_profiles()) {
    const auto found = contents.profiles.find(entry.name());
    if (found == contents.profiles.end()) continue;
    const StoredProfile& stored = found->second;
    std::string bytes = stored.message ? gzip(stored.message->SerializeAsString()) : stored.opaque;
    entry.set_path("profiles/" + entry.name() + ".pb.gz");
    entry.set_sha256(sha256(bytes));
    bundle.entries.push_back({entry.path(), std::move(bytes), stored.time});
  }
  manifest.clear_checksums();
  for (ArchiveEntry& file : contents.files) {
    (*manifest.mutable_checksums())[file.path] = sha256(file.bytes);
    bundle.entries.push_back(std::move(file));
  }
  bundle.entries.push_back({kManifestPath, to_json(manifest), std::chrono::system_clock::now()});
  bundle.manifest = std::move(manifest);
  return bundle;
}

}  // namespace profpack
