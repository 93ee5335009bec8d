#include "agent/bundle/destination.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <cstdio>

#include "collectors/base/io.h"
#include "collectors/base/obstacle.h"

namespace profpack {
namespace {

namespace fs = std::filesystem;

struct Suffix {
  std::string_view text;
  Compression compression;
};
constexpr std::array<Suffix, 4> kSuffixes{{{".tar", Compression::kNone},
                                           {".tar.gz", Compression::kGzip},
                                           {".tgz", Compression::kGzip},
                                           {".tar.zst", Compression::kZstd}}};
constexpr std::size_t kTrialBytes = 4096;
constexpr int kMaxNumberedNames = 10'000;

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(fd, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return true;
}

// Fails if `to` exists. NFS lacks RENAME_NOREPLACE, so there a hard link does the same.
bool rename_to_new(const std::string& from, const std::string& to) {
  if (renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  if ((errno != EINVAL && errno != ENOSYS) || link(from.c_str(), to.c_str()) != 0) return false;
  unlink(from.c_str());
  return true;
}

}  // namespace

// A hidden, owner-only file beside the bundle's place, which is removed unless it is committed.
class Destination::PendingFile {
 public:
  explicit PendingFile(Destination& owner)
      : owner_(owner), folder_(owner.folder_.empty() ? "." : owner.folder_) {
    const std::scoped_lock lock{owner_.mutex_};
    if (owner_.is_abandoned_) throw std::runtime_error{"aborted"};
    std::string path;
    // Clean-up deletes unlocked files as leftovers, so try again if it got to this one first.
    for (struct stat status{}; status.st_nlink == 0;) {
      path = folder_ / ".profpack-XXXXXX.tmp";
      file_ = UniqueFd{mkostemps(path.data(), sizeof ".tmp" - 1, O_CLOEXEC)};
      if (!file_) owner_.throw_unwritable();
      flock(file_.get(), LOCK_EX);
      if (fstat(file_.get(), &status) != 0) break;
    }
    owner_.pending_path_ = std::move(path);
  }
  PendingFile(const PendingFile&) = delete;
  PendingFile& operator=(const PendingFile&) = delete;
  ~PendingFile() {
    const std::scoped_lock lock{owner_.mutex_};
    if (!owner_.pending_path_.empty()) unlink(std::exchange(owner_.pending_path_, {}).c_str());
  }

  void write(std::string_view bytes) const {
    if (!write_all(file_.get(), bytes)) owner_.throw_unwritable();
  }

  std::string commit(const std::string& wanted, bool may_overwrite) {
    if (fsync(file_.get()) != 0) owner_.throw_unwritable();
    const std::scoped_lock lock{owner_.mutex_};
    const std::string& pending = owner_.pending_path_;
    const std::string stem = wanted.substr(0, wanted.size() - owner_.suffix_.size());
    std::string path = wanted;
    for (int number = 2; may_overwrite ? std::rename(pending.c_str(), path.c_str()) != 0
                                       : !rename_to_new(pending, path);
         ++number) {
      if (errno != EEXIST || number > kMaxNumberedNames) owner_.throw_unwritable();
      path = fmt::format("{}.{}{}", stem, number, owner_.suffix_);
    }
    owner_.pending_path_.clear();
    owner_.is_committed_ = true;
    fsync(open_at(AT_FDCWD, folder_, O_RDONLY | O_DIRECTORY).get());
    return path;
  }

 private:
  Destination& owner_;
  fs::path folder_;
  UniqueFd file_;
};

Destination::Destination(const std::optional<std::string>& output, bool may_overwrite, Form form)
    : is_stdout_(output == "-"),
      option_(form == Form::kPage ? "--html" : "-o"),
      may_overwrite_(may_overwrite && output) {
  if (is_stdout_) {
    if (form == Form::kBundle && isatty(STDOUT_FILENO) != 0) {
      throw BadInput{"-o - would write a tar file to the terminal; redirect it, or name a file"};
    }
    compression_ = Compression::kNone;
    return;
  }
  if (output) {
    path_ = *output;
    folder_ = path_.parent_path();
    suffix_ = path_.extension();
  }
  if (output && form == Form::kBundle) {
    const auto* suffix =
        std::ranges::find_if(kSuffixes, [&](Suffix s) { return output->ends_with(s.text); });
    if (suffix == kSuffixes.end()) {
      throw BadInput{fmt::format(
          "-o: '{}' does not say how to pack it; end the name in .tar, .tar.gz, .tgz or .tar.zst",
          *output)};
    }
    suffix_ = suffix->text;
    compression_ = suffix->compression;
  }
  if (output) check_is_replaceable();
  PendingFile{*this}.write(std::string(kTrialBytes, '\0'));
}

Destination::Destination(fs::path folder) : option_("--dir"), folder_(std::move(folder)) {
  const PendingFile trial{*this};  // left empty: a full disk must not keep a service from starting
}

void Destination::throw_unwritable() const {
  const int error = errno;
  std::string place = path_;
  if (place.empty())
    place = "a bundle in " + (folder_.empty() ? "the current folder" : folder_.string());
  if (is_stdout_) place = "the bundle to standard output";
  throw std::runtime_error{
      fmt::format("cannot write {}: {}; {}choose another place with {}", place, error_text(error),
                  error == ENOSPC || error == EDQUOT ? "free some space, or " : "", option_)};
}

void Destination::check_is_replaceable() const {
  struct stat existing{};
  if (lstat(path_.c_str(), &existing) != 0) {
    if (errno != ENOENT) throw_unwritable();
  } else if (!S_ISREG(existing.st_mode) && !S_ISLNK(existing.st_mode)) {
    throw std::runtime_error{
        fmt::format("{} exists and is not a file; choose another name", path_.string())};
  } else if (!may_overwrite_) {
    throw std::runtime_error{
        fmt::format("{} exists; choose another name, or add --force", path_.string())};
  }
}

std::optional<std::string> Destination::write(std::string_view archive,
                                              const std::string& default_name) {
  if (is_stdout_) {
    if (!write_all(STDOUT_FILENO, archive)) throw_unwritable();
    return std::nullopt;
  }
  PendingFile file{*this};
  file.write(archive);
  return file.commit(path_.empty() ? folder_ / default_name : path_, may_overwrite_);
}

bool Destination::abandon() {
  const std::scoped_lock lock{mutex_};
  is_abandoned_ = true;
  if (!pending_path_.empty()) unlink(std::exchange(pending_path_, {}).c_str());
  return !is_committed_;
}

}  // namespace profpack
