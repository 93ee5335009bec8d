// A whole input of `show`: read, drawn as a summary and a page, packed, and read again.
#include <fmt/format.h>

#include "agent/bundle/bundle_forms.h"
#include "agent/bundle/reader.h"
#include "agent/report/pack.h"
#include "canonical.h"

namespace profpack::fuzz {
namespace {

constexpr std::string_view kNextFile = "\n==> ";

// Checksums keep a fuzzer out of an archive. So an input may instead list files, each after a line
// of "==> PATH", and is then made into one.
std::string as_archive(std::string_view input) {
  if (!input.starts_with(kNextFile)) return std::string{input};
  std::vector<ArchiveEntry> entries;
  while (!input.empty()) {
    input.remove_prefix(kNextFile.size());
    const std::string_view file = input.substr(0, input.find(kNextFile));
    const std::size_t line_end = std::min(file.find('\n'), file.size());
    entries.push_back({std::string{file.substr(0, line_end)},
                       std::string{file.substr(std::min(line_end + 1, file.size()))}});
    input.remove_prefix(file.size());
  }
  return write_archive(entries, Compression::kNone);
}

Reading read(std::string_view archive) {
  const UniqueFd file = file_with(archive);
  return read_contents(fmt::format("/proc/self/fd/{}", file.get()));
}

// What reader.h promises.
void check(const Reading& reading) {
  const auto& [manifest, profiles, files] = reading.contents;
  MUST_HOLD(!manifest.processes().empty());
  for (const std::string& damage : reading.damage) MUST_HOLD(printable(damage) == damage);
  for (const ArchiveEntry& file : files) MUST_HOLD(is_safe_path(file.path));
  for (const auto& [name, stored] : profiles) {
    MUST_HOLD(is_safe_name(name));
    MUST_HOLD(std::ranges::count(manifest.profiles(), name, &manifest::Profile::name) == 1);
    if (stored.message) check_is_canonical_and_named(*stored.message);
  }
}

}  // namespace

FUZZ_TARGET(bundle, input) {
  Reading reading;
  try {
    reading = read(as_archive(input));
  } catch (const std::runtime_error&) {
    return;
  }
  check(reading);

  const Bundle bundle = pack(reading.contents);
  // A summary or a page that could not be drawn would leave a note.
  MUST_HOLD(bundle.manifest.notes_size() == reading.contents.manifest.notes_size());
  const Reading again = read(write_archive(bundle.entries, Compression::kNone));
  must_hold(again.damage.empty(),
            fmt::format("a repacked bundle is whole: {}", fmt::join(again.damage, "; ")));
  MUST_HOLD(again.contents.profiles.size() == reading.contents.profiles.size());
}

}  // namespace profpack::fuzz
