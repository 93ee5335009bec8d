#include "agent/schedule/stored_bundle.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>

#include <array>

#include "collectors/base/io.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSuffix = ".tar.gz";
constexpr std::string_view kReceiptPrefix = ".uploaded-";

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
  std::array<char, 256> header{};
  read_at(file.get(), 0, bytes_of(header).first(header.size() - 1));
  return std::string_view{header.data()}.starts_with(kHasOnlyComment) ? &header[kFixedBytes] : "";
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
  bundle->mark = Mark::parse(gzip_comment(file));
  if (bundle->mark.target_key != target_key) return std::nullopt;
  bundle->is_unsent =
      !bundle->mark.upload_key.empty() && access(receipt_of(path).c_str(), F_OK) != 0;
  bundle->bytes = status.st_size;
  bundle->modified = status.st_mtim.tv_sec * 1s + status.st_mtim.tv_nsec * 1ns;
  return bundle;
}

}  // namespace

Mark Mark::parse(std::string_view text) {
  Mark mark;
  if (take_word(text) != "profpack") return mark;
  mark.target_key = take_word(text);
  mark.cause_kind = take_word(text);
  while (!text.empty()) {
    const std::string_view word = take_word(text);
    if (word == "limits") mark.limits = take_word(text);
    if (word == "user") mark.user = parse_number<uid_t>(take_word(text));
    if (word == "by-name") mark.is_by_name = true;
    if (word == "failed") mark.has_failed = true;
    if (word == "upload") mark.upload_key = take_word(text);
  }
  return mark;
}

std::string Mark::text() const {
  return fmt::format("profpack {} {} limits {}{}{}{}{}", target_key, cause_kind, limits,
                     user ? fmt::format(" user {}", *user) : "", is_by_name ? " by-name" : "",
                     has_failed ? " failed" : "",
                     upload_key.empty() ? "" : " upload " + upload_key);
}

std::vector<StoredBundle> stored_bundles(const fs::path& folder, std::string_view target_key) {
  std::vector<StoredBundle> bundles;
  for (const fs::directory_entry& entry : fs::directory_iterator{folder}) {
    const std::string name = entry.path().filename();
    if (name.starts_with(kReceiptPrefix)) {
      std::error_code ignored;
      const bool is_orphan = !fs::exists(folder / name.substr(kReceiptPrefix.size()), ignored);
      if (is_orphan) unlink(entry.path().c_str());
    } else if (auto bundle = own_bundle(entry.path(), target_key)) {
      bundles.push_back(std::move(*bundle));
    }
  }
  return bundles;
}

void note_as_sent(const fs::path& bundle) {
  const UniqueFd file = reopen_regular(open_at(AT_FDCWD, bundle, O_PATH), O_RDONLY);
  if (!parse_name(bundle) || Mark::parse(gzip_comment(file)).upload_key.empty()) return;
  const UniqueFd receipt{
      open(receipt_of(bundle).c_str(), O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600)};
  if (!receipt) throw_errno("it is stored, but that cannot be noted beside it");
}

bool remove_bundle(const fs::path& bundle) {
  if (unlink(bundle.c_str()) != 0) return false;
  unlink(receipt_of(bundle).c_str());
  return true;
}

}  // namespace profpack
