#include "agent/privacy/anonymize.h"

#include <algorithm>
#include <functional>
#include <set>

#include "agent/formats/gzip.h"
#include "agent/formats/message_text.h"
#include "agent/privacy/pseudonyms.h"
#include "collectors/base/text.h"
#include "proto/trace.pb.h"

namespace profpack {
namespace {

namespace pb = google::protobuf;
using Edit = std::function<void(std::string&)>;
using Traces = std::map<std::string, perfetto::protos::Trace>;

// Fields that hold the format's own keywords, which must stay even if a host has such a name.
bool is_fixed(const pb::FieldDescriptor& field) {
  static const std::set<std::string, std::less<>> fixed{
      "Cause.kind",     "Finding.kind",   "Finding.severity",     "Manifest.checksums",
      "Part.name",      "Profile.covers", "Profile.name",         "Profile.path",
      "Profile.source", "Profile.status", "Profile.sample_types", "Profile.unit"};
  return fixed.contains(std::string{field.containing_type()->name()} + "." +
                        std::string{field.name()});
}

void edit_strings(pprof::Profile& profile, const Edit& edit) {
  std::set<std::int64_t> fixed{profile.period_type().type(), profile.period_type().unit()};
  for (const pprof::ValueType& type : profile.sample_type())
    fixed.insert({type.type(), type.unit()});
  std::set<std::int64_t> changed;
  for (int index = 0; index < profile.string_table_size(); ++index) {
    if (fixed.contains(index)) continue;
    const std::string before = profile.string_table(index);
    edit(*profile.mutable_string_table(index));
    if (profile.string_table(index) != before) changed.insert(index);
  }
  // In a mangled name the word has no boundaries to find it by, so the readable name replaces it.
  for (const pprof::Function& function : profile.function()) {
    if (changed.contains(function.name()) && function.system_name() > 0 &&
        function.system_name() < profile.string_table_size()) {
      profile.set_string_table(
          static_cast<int>(function.system_name()),
          std::string{profile.string_table(static_cast<int>(function.name()))});
    }
  }
}

void edit_all(Contents& contents, Traces& traces, const Edit& edit) {
  edit_text_fields(contents.manifest, edit, is_fixed);
  for (auto& [name, stored] : contents.profiles) {
    if (stored.message) edit_strings(stored.message.tables(), edit);
  }
  for (auto& [name, trace] : traces) edit_text_fields(trace, edit);
  for (ArchiveEntry& file : contents.files) {
    edit(file.bytes);
    if (!file.path.starts_with(kAttachmentsFolder)) continue;
    std::string name{file_name_of(file.path)};
    edit(name);
    file.path = kAttachmentsFolder + name;
  }
}

// Empty unless every byte of it is understood, as is so for a trace that profpack wrote.
std::optional<perfetto::protos::Trace> decode_trace(const std::string& stored) {
  perfetto::protos::Trace trace;
  try {
    Quota room = kArchiveBytes;
    if (!trace.ParseFromString(gunzip(stored, room).bytes)) return std::nullopt;
  } catch (const std::exception&) {
    return std::nullopt;
  }
  const std::size_t whole = trace.ByteSizeLong();
  trace.DiscardUnknownFields();
  if (whole == 0 || trace.ByteSizeLong() != whole) return std::nullopt;
  return trace;
}

Traces decode_traces(Contents& contents) {
  Traces traces;
  for (manifest::Profile& entry : *contents.manifest.mutable_profiles()) {
    const auto stored = contents.profiles.find(entry.name());
    if (stored == contents.profiles.end() || stored->second.message) continue;
    if (auto trace = decode_trace(stored->second.opaque)) {
      traces[entry.name()] = std::move(*trace);
      continue;
    }
    contents.profiles.erase(stored);
    entry.clear_path();
    entry.clear_sha256();
    set_trouble(entry, "unavailable",
                {"it is in a format whose names profpack cannot replace",
                 "capture without --anonymize to keep it"});
  }
  return traces;
}

// scheme://user:password@host:port/
void add_names_in_urls(std::string_view text, Pseudonyms& pseudonyms) {
  for (std::size_t at = 0; (at = text.find("://")) != std::string_view::npos;) {
    text.remove_prefix(at + 3);
    std::string_view place = text.substr(0, text.find_first_of("/?# ,\"'\t\n;<>()"));
    if (const std::size_t sign = place.rfind('@'); sign != std::string_view::npos) {
      pseudonyms.add_user(place.substr(0, std::min(place.find(':'), sign)), {});
      place.remove_prefix(sign + 1);
    }
    const bool is_v6 = place.starts_with('[');
    pseudonyms.add_host_of_url(
        place.substr(is_v6 ? 1 : 0, is_v6 ? place.find(']') - 1 : place.find(':')));
  }
}

// A service account named after its program, such as postgres, reveals nothing, and is kept.
void add_identities(const Identities& identities, const manifest::Manifest& manifest,
                    Pseudonyms& pseudonyms) {
  for (const std::string& host : identities.hosts) pseudonyms.add_host(host);
  for (const Account& account : identities.accounts) {
    const auto is_named_after = [&](const manifest::Process& process) {
      return process.name().starts_with(account.name);
    };
    if (account.is_service && std::ranges::any_of(manifest.processes(), is_named_after)) continue;
    // Some accounts have a shared folder, such as /var/run, for a home.
    const bool is_own = file_name_of(account.home).find(account.name) != std::string_view::npos ||
                        (!account.is_service && account.home.rfind('/') > 0);
    pseudonyms.add_user(account.name, is_own ? account.home : "");
  }
}

void add_names_in_data(std::string_view text, Pseudonyms& pseudonyms) {
  add_names_in_urls(text, pseudonyms);
  pseudonyms.add_addresses_in(text);
}

Pseudonyms pseudonyms_for(const Contents& contents, const Identities& more) {
  const manifest::Manifest& manifest = contents.manifest;
  Pseudonyms pseudonyms;
  pseudonyms.add_host(manifest.host());
  for (const manifest::Source& source : manifest.sources()) pseudonyms.add_host(source.host());
  add_identities(more, manifest, pseudonyms);
  add_identities(local_identities(), manifest, pseudonyms);
  pseudonyms.add_user("root", "/root");
  for (const manifest::Process& process : manifest.processes()) {
    for (const std::string& argument : process.args()) add_names_in_data(argument, pseudonyms);
  }
  for (const std::string& peer : more.peers) pseudonyms.add_addresses_in(peer);
  for (const ArchiveEntry& file : contents.files) {
    if (file.path.starts_with(kAttachmentsFolder)) add_names_in_data(file.bytes, pseudonyms);
  }
  for (const auto& tag : manifest.tags()) add_names_in_urls(tag.second, pseudonyms);
  for (const std::string& note : manifest.notes()) add_names_in_urls(note, pseudonyms);
  return pseudonyms;
}

}  // namespace

void anonymize(Contents& contents, const Identities& more) {
  Traces traces = decode_traces(contents);
  Pseudonyms pseudonyms = pseudonyms_for(contents, more);
  edit_all(contents, traces, [&](std::string& text) { pseudonyms.add_homes_in(text); });
  edit_all(contents, traces, [&](std::string& text) { text = pseudonyms.replace_in(text); });
  for (const auto& [name, trace] : traces) {
    contents.profiles[name].opaque = gzip(trace.SerializeAsString());
  }
  contents.manifest.set_anonymized(true);
}

}  // namespace profpack
