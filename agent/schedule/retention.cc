#include "retention.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <map>
#include <vector>

#include "process.h"

namespace profpack {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".tar.gz";
constexpr std::string_view kUploadMark = " upload ";
constexpr std::string_view kReceiptPrefix = ".uploaded-";

enum class Worth : std::uint8_t { kExpired, kRoutine, kAlarm, kDeath };

struct StoredBundle {
  fs::path path;
  std::time_t taken = 0;  // from its name, which survives a copy as the file's own time does not
  pid_t pid = 0;
  Worth worth = Worth::kRoutine;
  std::uint64_t bytes = 0;
  Duration modified{};
  std::string upload_key;
  bool is_unsent = false;
};

// profpack-<name>-<UTC time>-<pid>[.<number>].tar.gz
std::optional<StoredBundle> parse_name(const fs::path& path) {
  std::string name = path.filename();
  if (!name.starts_with("profpack-") || !name.ends_with(kSuffix)) return std::nullopt;
  name.resize(name.size() - kSuffix.size());
  const std::size_t last_dash = name.rfind('-');
  std::string_view numbers = std::string_view{name}.substr(last_dash + 1);
  const auto pid = parse_number<pid_t>(take_word(numbers, "."));
  if (!pid || (!numbers.empty() &&
               !parse_number<unsigned>(numbers.substr(numbers.starts_with('.') ? 1 : 0))))
    return std::nullopt;
  std::tm time{};
  const char* end = strptime(&name[name.rfind('-', last_dash - 1) + 1], "%Y%m%dT%H%M%SZ", &time);
  if (end != &name[last_dash]) return std::nullopt;
  return StoredBundle{.path = path, .taken = timegm(&time), .pid = *pid};
}

std::string gzip_comment(const UniqueFd& file) {
  constexpr std::string_view kHasOnlyComment = "\x1f\x8b\x08\x10";
  constexpr std::size_t kFixedBytes = 10;
  std::array<char, 128> header{};
  read_at(file.get(), 0, bytes_of(header).first(header.size() - 1));
  return std::string_view{header.data()}.starts_with(kHasOnlyComment) ? &header[kFixedBytes] : "";
}

std::string upload_key_in(const std::string& mark) {
  const std::size_t at = mark.find(kUploadMark);
  return at != std::string::npos ? mark.substr(at + kUploadMark.size()) : "";
}

fs::path receipt_of(const fs::path& bundle) {
  return bundle.parent_path() / fmt::format("{}{}", kReceiptPrefix, bundle.filename().string());
}

std::optional<StoredBundle> own_bundle(const fs::path& path, std::string_view target_key) {
  auto bundle = parse_name(path);
  if (!bundle) return std::nullopt;
  const UniqueFd file = reopen_regular(open_at(AT_FDCWD, path, O_PATH | O_NOFOLLOW), O_RDONLY);
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0) return std::nullopt;
  const std::string mark = gzip_comment(file);
  const std::string own_prefix = retention_mark(target_key, "");
  if (!mark.starts_with(own_prefix)) return std::nullopt;
  const std::string cause =
      mark.substr(own_prefix.size(), mark.find(' ', own_prefix.size()) - own_prefix.size());
  bundle->upload_key = upload_key_in(mark);
  bundle->is_unsent = !bundle->upload_key.empty() && access(receipt_of(path).c_str(), F_OK) != 0;
  if (cause == "trigger" || cause == "signal") bundle->worth = Worth::kAlarm;
  if (cause == "death") bundle->worth = Worth::kDeath;
  bundle->bytes = status.st_size;
  bundle->modified = status.st_mtim.tv_sec * 1s + status.st_mtim.tv_nsec * 1ns;
  return bundle;
}

std::string name_of(pid_t pid) {
  const auto process = Process::open(pid);
  const auto stat = process ? process->thread_stat(pid) : std::nullopt;
  return stat && !stat->process_has_ended() ? stat->name : "";
}

// In the order in which they go.
std::vector<StoredBundle> older_bundles(const StoredBundle& newest, std::string_view target_key,
                                        std::string_view own_name,
                                        std::optional<Duration> max_age) {
  const std::time_t now = std::time(nullptr);
  std::vector<StoredBundle> bundles;
  for (const fs::directory_entry& entry : fs::directory_iterator{newest.path.parent_path()}) {
    auto bundle = own_bundle(entry.path(), target_key);
    if (!bundle || entry.path().filename() == newest.path.filename()) continue;
    // An ended namesake is this target before a restart, but a living one is another instance.
    if (bundle->pid != newest.pid && !own_name.empty() && name_of(bundle->pid) == own_name) {
      continue;
    }
    if (max_age && now - bundle->taken > *max_age / 1s) bundle->worth = Worth::kExpired;
    bundles.push_back(std::move(*bundle));
  }
  std::ranges::sort(bundles, {}, [](const StoredBundle& bundle) {
    return std::tuple{bundle.worth != Worth::kExpired,
                      bundle.is_unsent,
                      bundle.worth,
                      bundle.taken,
                      bundle.modified,
                      std::string_view{bundle.path.native()}};
  });
  return bundles;
}

}  // namespace

std::string retention_mark(std::string_view target_key, std::string_view cause_kind,
                           std::string_view upload_key) {
  return fmt::format("profpack {} {}{}{}", target_key, cause_kind,
                     upload_key.empty() ? "" : kUploadMark, upload_key);
}

void note_as_sent(const fs::path& bundle) {
  const UniqueFd file = reopen_regular(open_at(AT_FDCWD, bundle, O_PATH), O_RDONLY);
  if (!parse_name(bundle) || upload_key_in(gzip_comment(file)).empty()) return;
  const UniqueFd receipt{
      open(receipt_of(bundle).c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)};
  if (!receipt) throw_errno("it is stored, but that cannot be noted beside it");
}

std::vector<UnsentBundle> unsent_bundles(const fs::path& folder, std::string_view target_key) {
  std::multimap<Duration, UnsentBundle, std::greater<>> unsent;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder, ignored}) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kReceiptPrefix)) {
      const bool is_orphan = !fs::exists(folder / name.substr(kReceiptPrefix.size()), ignored);
      if (is_orphan) unlink(entry.path().c_str());
    } else if (const auto bundle = own_bundle(entry.path(), target_key);
               bundle && bundle->is_unsent) {
      unsent.emplace(bundle->modified, UnsentBundle{bundle->path, bundle->upload_key});
    }
  }
  std::vector<UnsentBundle> bundles;
  bundles.reserve(unsent.size());
  for (const auto& [time, bundle] : unsent) bundles.push_back(bundle);
  return bundles;
}

Pruned prune(const fs::path& newest, std::string_view target_key, std::string_view process_name,
             const Retention& limits) {
  const auto written = own_bundle(newest, target_key);
  if (!written) return {};  // it has been collected already
  const auto bundles = older_bundles(*written, target_key, process_name, limits.max_age);

  std::uint64_t count = bundles.size() + 1;
  std::uint64_t bytes = written->bytes;
  for (const StoredBundle& bundle : bundles) bytes += bundle.bytes;
  Pruned pruned;
  std::vector<std::string> lost;
  for (const StoredBundle& bundle : bundles) {
    const bool is_over =
        count > limits.keep.value_or(count) || bytes > limits.max_bytes.value_or(bytes);
    if (!is_over && bundle.worth != Worth::kExpired) break;
    // One that will not go counts as gone, or newer ones would pay for it.
    --count;
    bytes -= bundle.bytes;
    if (unlink(bundle.path.c_str()) == 0) {
      ++pruned.removed;
      unlink(receipt_of(bundle.path).c_str());
      if (bundle.is_unsent) lost.push_back(bundle.path);
    } else if (errno != ENOENT) {
      pruned.trouble = fmt::format("cannot remove {}: {}; check the folder's permissions",
                                   bundle.path.string(), error_text(errno));
    }
  }
  if (!lost.empty()) {
    pruned.trouble += fmt::format(
        "{}removed {}, which had not been uploaded; mend the upload, or raise the folder's limits",
        pruned.trouble.empty() ? "" : ". ", fmt::join(lost, ", "));
  }
  return pruned;
}

}  // namespace profpack
