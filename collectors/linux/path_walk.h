// Resolves a path as if a folder were the root: neither ".." nor a link leads out of it, and the
// magic links of /proc are only their text. The result is an O_PATH descriptor, so nothing that
// the path leads to is really opened. It is invalid on failure.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <string>

#include "collectors/base/io.h"

namespace profpack {

UniqueFd open_in_root(int root, const std::string& path);

// Goes one name at a time, and gives up at the first folder, link or file that `may_pass` refuses.
UniqueFd walk_in_root(int root, std::string path,
                      const std::function<bool(const struct statx&)>& may_pass);

}  // namespace profpack
