#include "opened_bundle.h"

#include <archive.h>
#include <archive_entry.h>
#include <doctest/doctest.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <google/protobuf/util/json_util.h>
#include <nettle/sha2.h>

#include <algorithm>
#include <array>
#include <memory>

#include "collectors/base/io.h"
#include "proto/manifest.pb.h"
#include "proto/profile.pb.h"

namespace profpack::test {
namespace {

namespace pprof = perftools::profiles;

template <typename Visitor>
void for_each_entry(const std::string& bytes, int (*support_format)(archive*), Visitor visit) {
  const std::unique_ptr<archive, decltype(&archive_read_free)> reader{archive_read_new(),
                                                                      &archive_read_free};
  archive_read_support_filter_all(reader.get());
  support_format(reader.get());
  REQUIRE(archive_read_open_memory(reader.get(), bytes.data(), bytes.size()) == ARCHIVE_OK);
  archive_entry* entry = nullptr;
  int result = 0;
  while ((result = archive_read_next_header(reader.get(), &entry)) == ARCHIVE_OK) {
    std::string contents;
    std::array<char, 65'536> buffer;
    la_ssize_t count = 0;
    while ((count = archive_read_data(reader.get(), buffer.data(), buffer.size())) > 0) {
      contents.append(buffer.data(), count);
    }
    REQUIRE(count == 0);
    visit(entry, contents);
  }
  REQUIRE(result == ARCHIVE_EOF);
}

std::string sha256(const std::string& bytes) {
  sha256_ctx context{};
  std::array<std::uint8_t, SHA256_DIGEST_SIZE> digest{};
  sha256_init(&context);
  sha256_update(&context, bytes.size(), reinterpret_cast<const std::uint8_t*>(bytes.data()));
  sha256_digest(&context, digest.size(), digest.data());
  return to_hex(std::as_bytes(std::span{digest}));
}

// Throws unless ids run from 1 in table order, which is what the strictest readers demand.
const auto& by_id(const auto& table, std::uint64_t id) {
  if (id == 0 || id > static_cast<std::uint64_t>(table.size()) ||
      table[static_cast<int>(id - 1)].id() != id) {
    throw std::runtime_error{"a profile has a bad id"};
  }
  return table[static_cast<int>(id - 1)];
}

}  // namespace

std::string gunzip(const std::string& bytes) {
  REQUIRE(bytes.starts_with("\x1f\x8b"));
  std::string plain;
  for_each_entry(bytes, archive_read_support_format_raw,
                 [&](archive_entry*, const std::string& contents) { plain = contents; });
  return plain;
}

bool OpenedSample::has(const std::string& function) const { return has_chain({function}); }

bool OpenedSample::has_chain(const std::vector<std::string>& chain) const {
  return !std::ranges::search(functions, chain).empty();
}

OpenedProfile::OpenedProfile(const std::string& gzipped) {
  pprof::Profile message;
  REQUIRE(message.ParseFromString(gunzip(gzipped)));
  const std::vector<std::string> strings{message.string_table().begin(),
                                         message.string_table().end()};
  const auto name_of = [&](const pprof::ValueType& type) {
    return strings.at(type.type()) + "/" + strings.at(type.unit());
  };
  REQUIRE(strings.at(0).empty());
  REQUIRE(message.time_nanos() > 0);
  for (const auto& type : message.sample_type()) types.push_back(name_of(type));
  period_type = name_of(message.period_type());
  period = message.period();
  default_type = strings.at(message.default_sample_type());
  duration_ns = message.duration_nanos();
  for (const auto& mapping : message.mapping()) {
    REQUIRE(mapping.has_functions());
    mappings.push_back(strings.at(mapping.filename()));
    build_ids.push_back(strings.at(mapping.build_id()));
    REQUIRE(mappings.back().find("libprofpack-probe") == std::string::npos);
  }

  for (const auto& sample : message.sample()) {
    OpenedSample& out = samples.emplace_back();
    out.values = {sample.value().begin(), sample.value().end()};
    for (const std::uint64_t id : sample.location_id()) {
      const auto& location = by_id(message.location(), id);
      if (location.mapping_id() != 0) by_id(message.mapping(), location.mapping_id());
      out.identity += fmt::format(" {:x}", location.address());
      if (location.line().empty()) FAIL("a location has no name");
      for (const auto& line : location.line()) {
        const auto& function = by_id(message.function(), line.function_id());
        out.functions.push_back(strings.at(function.name()));
        out.places.push_back(strings.at(function.filename()) + ":" + std::to_string(line.line()));
      }
    }
    for (const auto& label : sample.label()) {
      out.labels[strings.at(label.key())] =
          label.str() != 0 ? strings.at(label.str()) : std::to_string(label.num());
    }
    for (const auto& [key, value] : out.labels) out.identity += fmt::format(" {}={}", key, value);
    if (out.values.size() != types.size() || out.functions.empty()) FAIL("a sample is malformed");
  }
}

OpenedProfile OpenedProfile::under(const std::string& function) const {
  OpenedProfile part = *this;
  std::erase_if(part.samples, [&](const OpenedSample& sample) { return !sample.has(function); });
  return part;
}

OpenedProfile OpenedProfile::where(const std::string& label, const std::string& value) const {
  OpenedProfile part = *this;
  std::erase_if(part.samples, [&](const OpenedSample& sample) {
    return !sample.labels.contains(label) || sample.labels.at(label) != value;
  });
  return part;
}

double OpenedProfile::total(const std::string& type) const {
  const std::string wanted = type.empty() ? default_type : type;
  const auto column =
      wanted.empty() ? types.end() - 1 : std::ranges::find_if(types, [&](const std::string& name) {
        return name.starts_with(wanted + "/");
      });
  long double sum = 0;  // which holds any 64-bit total exactly
  for (const OpenedSample& sample : samples) {
    sum += static_cast<long double>(sample.values.at(column - types.begin()));
  }
  return static_cast<double>(sum);
}

OpenedBundle::OpenedBundle(const std::string& archive) {
  for_each_entry(archive, archive_read_support_format_tar,
                 [&](archive_entry* entry, const std::string& contents) {
                   CHECK(archive_entry_perm(entry) == 0600);
                   CHECK(archive_entry_mtime(entry) > 0);
                   files[paths.emplace_back(archive_entry_pathname(entry))] = contents;
                 });
  REQUIRE(!paths.empty());
  REQUIRE(paths.back() == "manifest.json");
  manifest::Manifest manifest;
  REQUIRE(google::protobuf::util::JsonStringToMessage(files["manifest.json"], &manifest).ok());
  CHECK(manifest.format() == 1);
  is_cancelled = manifest.cancelled();
  stops = manifest.stops().count();
  tags = {manifest.tags().begin(), manifest.tags().end()};
  for (const auto& process : manifest.processes()) pids.push_back(process.pid());
  for (const std::string& note : manifest.notes()) notes += note + "\n";

  for (const auto& entry : manifest.profiles()) {
    entries[entry.name()] = {entry.status(),
                             entry.source(),
                             entry.covers(),
                             entry.reason(),
                             entry.remedy(),
                             entry.rooted(),
                             static_cast<double>(entry.lost()),
                             entry.estimated()};
    const bool has_profile = entry.status() == "ok" || entry.status() == "partial";
    CHECK(files.contains("profiles/" + entry.name() + ".pb.gz") == has_profile);
    CHECK((entry.reason().empty() || entry.remedy().empty()) == (entry.status() == "ok"));
    if (!has_profile) continue;
    CHECK(entry.sha256() == sha256(files.at(entry.path())));
    if (entry.name() != "trace") CHECK(profile(entry.name()).total() == entry.total());
  }
}

OpenedBundle OpenedBundle::from_file(const std::string& path) {
  return OpenedBundle{read_file_at(AT_FDCWD, path).value_or("")};
}

OpenedProfile OpenedBundle::profile(const std::string& name) const {
  const auto file = files.find("profiles/" + name + ".pb.gz");
  if (file == files.end()) {
    throw std::runtime_error{"no " + name + " profile: " + entries.at(name).reason};
  }
  return OpenedProfile{file->second};
}

}  // namespace profpack::test
