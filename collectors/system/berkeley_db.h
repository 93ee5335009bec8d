// A Berkeley DB hash or B-tree file in this machine's byte order. Only pages that the root leads to
// are read, so a freed page gives nothing. Throws as DatabaseFile does.
#pragma once

#include <functional>

#include "collectors/system/database_file.h"

namespace profpack {

class BerkeleyDb {
 public:
  explicit BerkeleyDb(DatabaseFile file);

  // Empty if there is no such key.
  [[nodiscard]] std::string find(std::string_view key) const;

  // Only for a hash file.
  void for_each_key(const std::function<void(std::string_view)>& visit) const;

  [[nodiscard]] bool has_changed() const { return file_.has_changed(); }

 private:
  using VisitPair = std::function<void(std::string_view key, std::string_view value_item)>;

  [[nodiscard]] std::string read_page(std::uint32_t number) const;
  [[nodiscard]] std::string read_overflow(std::string_view item) const;
  [[nodiscard]] std::string hash_data(std::string_view item) const;
  [[nodiscard]] std::string tree_data(std::string_view item) const;
  void walk_bucket(std::uint32_t bucket, const VisitPair& visit) const;
  [[nodiscard]] std::string find_in_hash(std::string_view key) const;
  [[nodiscard]] std::string find_in_tree(std::string_view key) const;

  DatabaseFile file_;
  std::string meta_;
  std::uint32_t page_size_;
  bool is_hash_;
};

}  // namespace profpack
