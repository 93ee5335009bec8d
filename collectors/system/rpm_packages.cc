#include "collectors/system/rpm_packages.h"

#include <climits>

#include "collectors/base/text.h"
#include "collectors/system/rpm_database.h"
#include "collectors/system/rpm_header.h"

namespace profpack {
namespace {

// SQLite goes first, since a conversion to it may leave the old files behind. Null if none is
// there.
std::unique_ptr<RpmDatabase> open_database(const FileRoot& root, Clock::time_point deadline) {
  for (const bool is_sqlite : {true, false}) {
    for (const std::string folder : {"/var/lib/rpm/", "/usr/lib/sysimage/rpm/"}) {
      const auto open = [&](const char* name) {
        return DatabaseFile{open_own_database(root, folder + name), deadline};
      };
      DatabaseFile file = open(is_sqlite ? "rpmdb.sqlite" : "Packages");
      if (file.size() == 0) continue;
      return is_sqlite ? open_sqlite_rpm_database(std::move(file), open("rpmdb.sqlite-wal"))
                       : open_berkeley_rpm_database(std::move(file), open("Basenames"));
    }
  }
  return nullptr;
}

// All zeros if there is no such file.
struct stat status_of(const FileRoot& root, const std::string& path) {
  struct stat status{};
  const UniqueFd file = root.find(path, [](const UniqueFd&) { return true; });
  fstat(file.get(), &status);
  return status;
}

// As in `rpm --verify`, the size and the time show a file that was overwritten, and tell apart the
// two versions that a broken upgrade leaves listed. OSTree sets all times to zero. Inodes are
// compared instead of paths, because /lib64 may or may not be a link.
bool describes(const FileRoot& root, const RpmHeader::File& listed, const struct stat& file) {
  if (std::cmp_not_equal(listed.size, file.st_size) || listed.folder.size() > PATH_MAX)
    return false;
  if (listed.modified != file.st_mtime && file.st_mtime != 0) return false;
  const struct stat there = status_of(root, std::string{listed.folder}.append(listed.name));
  return there.st_ino != 0 && there.st_ino == file.st_ino && there.st_dev == file.st_dev;
}

class Search {
 public:
  Search(const FileRoot& root, const RpmDatabase& database, const std::set<std::string>& paths,
         Clock::time_point deadline)
      : root_(root), database_(database), deadline_(deadline) {
    for (const std::string& path : paths) {
      require_before(deadline_);
      wanted_[file_name_of(path)][path].status = status_of(root, path);
      names_.insert(file_name_of(path));
    }
  }

  // Empty unless exactly one version claims it. Two architectures of a version count as one.
  std::string package_of(std::string_view path) {
    for (const std::uint32_t number : database_.candidates(file_name_of(path))) {
      if (read_.insert(number).second) note_claims(database_.header(number));
    }
    const std::set<std::string>& claims = wanted_[file_name_of(path)][path].claims;
    return claims.size() == 1 ? *claims.begin() : "";
  }

 private:
  struct Wanted {
    struct stat status{};
    std::set<std::string> claims;
  };

  void note_claims(const std::string& bytes) {
    if (bytes.empty()) return;
    const RpmHeader header = parse_rpm_header(bytes, names_);
    for (const RpmHeader::File& listed : header.files) {
      require_before(deadline_);
      for (auto& [path, file] : wanted_[listed.name]) {
        if (!describes(root_, listed, file.status)) continue;
        file.claims.insert(package_text(header.name, header.version));
      }
    }
  }

  const FileRoot& root_;
  const RpmDatabase& database_;
  Clock::time_point deadline_;
  std::set<std::string_view> names_;
  std::map<std::string_view, std::map<std::string_view, Wanted>> wanted_;  // by name, then by path
  RpmDatabase::Numbers read_;
};

}  // namespace

PackagesByPath search_rpm(const FileRoot& root, const std::set<std::string>& paths,
                          Clock::time_point deadline) {
  PackagesByPath found;
  if (paths.empty()) return found;
  try {
    const auto database = open_database(root, deadline);
    if (!database) return found;
    Search search{root, *database, paths, deadline};
    for (const std::string& path : paths) {
      std::string package = search.package_of(path);
      if (database->has_changed()) break;
      if (!package.empty()) found[path] = std::move(package);
    }
  } catch (const std::runtime_error&) {
    return found;
  }
  return found;
}

}  // namespace profpack
