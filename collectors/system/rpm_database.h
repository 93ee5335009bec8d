// rpm's numbered headers, and its index of them by file name. With the index a look-up reads a few
// pages, where a scan of a database that is not cached would outlast the deadline.
// Everything here throws as DatabaseFile does.
#pragma once

#include <memory>
#include <set>

#include "collectors/system/database_file.h"

namespace profpack {

class RpmDatabase {
 public:
  using Numbers = std::set<std::uint32_t>;

  virtual ~RpmDatabase() = default;

  // The packages that may have a file of that name. Without an index, that is all of them.
  [[nodiscard]] virtual Numbers candidates(std::string_view file_name) const = 0;

  // Empty if there is no such package.
  [[nodiscard]] virtual std::string header(std::uint32_t number) const = 0;

  // Since it was opened.
  [[nodiscard]] virtual bool has_changed() const = 0;
};

std::unique_ptr<RpmDatabase> open_sqlite_rpm_database(DatabaseFile file, DatabaseFile log);
std::unique_ptr<RpmDatabase> open_berkeley_rpm_database(DatabaseFile packages,
                                                        DatabaseFile base_names);

}  // namespace profpack
