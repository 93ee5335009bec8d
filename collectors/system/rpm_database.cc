#include "collectors/system/rpm_database.h"

#include <optional>

#include "collectors/system/berkeley_db.h"
#include "collectors/system/sqlite_file.h"

namespace profpack {
namespace {

void add(RpmDatabase::Numbers& numbers, std::int64_t number) {
  constexpr std::size_t kMostPackages = 100'000;
  require_intact(numbers.size() < kMostPackages);
  // In Berkeley DB, record 0 only holds the last number that was given out.
  if (number != 0) numbers.insert(static_cast<std::uint32_t>(number));
}

// Its tables are Packages (hnum, blob) and Basenames (key, hnum, idx).
class SqliteDatabase final : public RpmDatabase {
 public:
  explicit SqliteDatabase(SqliteFile file)
      : file_(std::move(file)),
        packages_(file_.root_of("Packages")),
        base_names_(file_.root_of("Basenames")),
        index_(file_.root_of("Basenames_key_idx")) {}

  [[nodiscard]] Numbers candidates(std::string_view file_name) const override {
    Numbers numbers;
    if (index_ == 0) {
      file_.for_each_rowid(packages_, [&](std::int64_t rowid) { add(numbers, rowid); });
      return numbers;
    }
    file_.for_each_match(index_, file_name, [&](std::int64_t rowid) {
      add(numbers, SqliteFile::integer(file_.row(base_names_, rowid, 2), 1));
    });
    return numbers;
  }

  [[nodiscard]] std::string header(std::uint32_t number) const override {
    SqliteFile::Row row = file_.row(packages_, number, 2);
    return row.empty() ? "" : std::move(row[1]);
  }

  [[nodiscard]] bool has_changed() const override { return file_.has_changed(); }

 private:
  SqliteFile file_;
  std::uint32_t packages_;
  std::uint32_t base_names_;
  std::uint32_t index_;
};

class BerkeleyDatabase final : public RpmDatabase {
 public:
  BerkeleyDatabase(DatabaseFile packages, DatabaseFile base_names)
      : packages_(std::move(packages)) {
    if (base_names.size() != 0) base_names_.emplace(std::move(base_names));
  }

  [[nodiscard]] Numbers candidates(std::string_view file_name) const override {
    Numbers numbers;
    if (!base_names_) {
      packages_.for_each_key(
          [&](std::string_view key) { add(numbers, native_at<std::uint32_t>(key, 0)); });
      return numbers;
    }
    const std::string pairs = base_names_->find(file_name);  // of a package's and a file's number
    for (std::size_t at = 0; at < pairs.size(); at += 8) {
      add(numbers, native_at<std::uint32_t>(pairs, at));
    }
    return numbers;
  }

  [[nodiscard]] std::string header(std::uint32_t number) const override {
    return packages_.find({reinterpret_cast<const char*>(&number), sizeof number});
  }

  [[nodiscard]] bool has_changed() const override {
    return packages_.has_changed() || (base_names_ && base_names_->has_changed());
  }

 private:
  BerkeleyDb packages_;
  std::optional<BerkeleyDb> base_names_;
};

}  // namespace

std::unique_ptr<RpmDatabase> open_sqlite_rpm_database(DatabaseFile file, DatabaseFile log) {
  return std::make_unique<SqliteDatabase>(SqliteFile{std::move(file), std::move(log)});
}

std::unique_ptr<RpmDatabase> open_berkeley_rpm_database(DatabaseFile packages,
                                                        DatabaseFile base_names) {
  return std::make_unique<BerkeleyDatabase>(std::move(packages), std::move(base_names));
}

}  // namespace profpack
