// AWS's config and credentials files. They are INI as Python's configparser reads it, and may also
// have what other AWS tools allow: comments after a value, and quotes around one.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace profpack {

// By key, in lower case. One in a block, such as `s3 =`, is "s3.key".
using AwsSection = std::map<std::string, std::string>;

// Its methods throw std::runtime_error, which names the line and never quotes a value.
class AwsFile {
 public:
  AwsFile(std::string path, std::string_view text);

  // [kind name], with what it inherits from [DEFAULT]. A profile's heading may be just [name].
  // Empty if the file has no such section, or it holds and inherits nothing.
  [[nodiscard]] AwsSection section(std::string_view kind, std::string_view name) const;

  struct Entry {
    std::string heading;
    std::string key;
    std::string value;  // with the lines that continue it
    int line = 0;
  };

 private:
  void add(AwsSection& section, const Entry& entry) const;
  [[noreturn]] void refuse(int line, std::string_view why) const;

  std::string path_;
  std::vector<std::string> headings_;
  std::vector<Entry> entries_;
};

}  // namespace profpack
