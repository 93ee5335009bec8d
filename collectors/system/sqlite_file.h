// The tables of an SQLite file, with what its write-ahead log has committed. Only pages that a root
// leads to are read, so a freed page gives nothing. Throws as DatabaseFile does.
//
// libsqlite3 would need a VFS of about this size to read a log from a descriptor, without a lock or
// a -shm file. It would also parse a stranger's SQL in an agent that may be root.
#pragma once

#include <compare>
#include <functional>
#include <map>
#include <vector>

#include "collectors/system/database_file.h"

namespace profpack {

class SqliteFile {
 public:
  // A row has each column's bytes. An integer is big-endian, and may have any width.
  using Row = std::vector<std::string>;
  using VisitRowid = std::function<void(std::int64_t)>;

  SqliteFile(DatabaseFile file, DatabaseFile log);

  static std::int64_t integer(const Row& row, std::size_t column);

  // The root page of a table or an index, which the functions below take. 0 if there is none.
  [[nodiscard]] std::uint32_t root_of(std::string_view name) const;

  // The first columns of that row. Empty if there is no such row.
  [[nodiscard]] Row row(std::uint32_t table, std::int64_t rowid, std::size_t columns) const;

  void for_each_rowid(std::uint32_t table, const VisitRowid& visit) const;

  // Only for an index on one column of text.
  void for_each_match(std::uint32_t index, std::string_view key, const VisitRowid& visit) const;

  [[nodiscard]] bool has_changed() const { return file_.has_changed() || log_.has_changed(); }

 private:
  struct Cell;

  void read_log();
  [[nodiscard]] std::string read_page(std::uint32_t number) const;
  [[nodiscard]] Row read_row(const Cell& cell, std::size_t columns) const;
  // Visits the entries that `compare` finds equal to what is sought, in no given order.
  void search(std::uint32_t root, const std::function<std::strong_ordering(const Cell&)>& compare,
              const std::function<void(const Cell&)>& visit) const;

  DatabaseFile file_;
  DatabaseFile log_;
  std::size_t page_size_;
  std::size_t usable_size_;
  std::map<std::uint32_t, std::uint64_t> logged_;  // offsets in the log, by page
};

}  // namespace profpack
