#include "agent/bundle/bundle.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <nettle/sha2.h>
#include <sys/utsname.h>

#include <algorithm>

#include "collectors/base/io.h"
#include "collectors/base/text.h"

namespace profpack {

std::string_view profpack_version() { return PROFPACK_VERSION; }

std::string utc_text(std::chrono::system_clock::time_point time) {
  return fmt::format("{:%FT%TZ}", fmt::gmtime(std::chrono::system_clock::to_time_t(time)));
}

std::string sha256(std::string_view bytes) {
  sha256_ctx context{};
  sha256_init(&context);
  sha256_update(&context, bytes.size(), reinterpret_cast<const std::uint8_t*>(bytes.data()));
  std::array<std::uint8_t, SHA256_DIGEST_SIZE> digest{};
  sha256_digest(&context, digest.size(), digest.data());
  return to_hex(std::as_bytes(std::span{digest}));
}

manifest::Manifest new_manifest(std::chrono::system_clock::time_point start,
                                const std::map<std::string, std::string>& tags) {
  utsname system{};
  uname(&system);
  manifest::Manifest manifest;
  manifest.set_host(printable(system.nodename));
  manifest.set_start(utc_text(start));
  manifest.mutable_cause()->set_kind("request");
  for (const auto& [key, value] : tags)
    (*manifest.mutable_tags())[printable(key)] = printable(value);
  return manifest;
}

std::string short_hash(std::string_view bytes) { return sha256(bytes).substr(0, 16); }

std::string profile_path(std::string_view name) { return fmt::format("profiles/{}.pb.gz", name); }

std::string compact_start(const manifest::Manifest& manifest) {
  std::string time = manifest.start();
  std::erase_if(time, [](char letter) { return letter == '-' || letter == ':'; });
  return time;
}

std::string safe_in_names(std::string text) {
  std::ranges::replace_if(
      text, [](unsigned char c) { return std::isalnum(c) == 0 && c != '-' && c != '.'; }, '_');
  return text;
}

std::string default_file_name(const manifest::Manifest& manifest) {
  const manifest::Process& root = manifest.processes(0);
  return safe_in_names(
      fmt::format("profpack-{}-{}-{}.tar.gz", root.name(), compact_start(manifest), root.pid()));
}

void set_trouble(manifest::Profile& entry, const char* status, const Obstacle& obstacle) {
  entry.set_status(status);
  entry.set_reason(obstacle.reason);
  entry.set_remedy(obstacle.remedy);
}

}  // namespace profpack
