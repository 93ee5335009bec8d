#pragma once

#include <string>

namespace profpack {

// The secret or link in a file, among any comments and empty lines. `what` names the file in the
// errors, which never quote it: BadInput unless it holds one word, or else as read_words.
std::string read_one_word(const std::string& path, const std::string& what);

}  // namespace profpack
