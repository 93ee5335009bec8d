#pragma once

#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "agent/formats/tar_file.h"

namespace profpack {

// Where a bundle or a page goes. A file gets its name only once it is complete and synced.
class Destination {
 public:
  enum class Form : std::uint8_t { kBundle, kPage };

  // `output` is a file, "-" for standard output, or empty for the default name in this folder.
  // Tries it out now, so that nobody waits for a bundle that cannot be kept. Throws BadInput for
  // a name that makes no sense, and std::runtime_error for a place that cannot be written.
  Destination(const std::optional<std::string>& output, bool may_overwrite,
              Form form = Form::kBundle);

  // Writes into `folder`, under the default name.
  explicit Destination(std::filesystem::path folder);

  [[nodiscard]] Compression compression() const { return compression_; }

  // Returns the file's path, or nothing for standard output. If the name has been taken
  // meanwhile, the file gets a numbered one, so that neither is lost.
  std::optional<std::string> write(std::string_view archive, const std::string& default_name);

  // Removes an unfinished file and prevents new ones. Any thread may call it, just before the
  // process exits. False if the bundle has been committed already.
  bool abandon();

 private:
  class PendingFile;

  void check_is_replaceable() const;
  [[noreturn]] void throw_unwritable() const;

  bool is_stdout_ = false;
  std::string option_ = "-o";
  std::filesystem::path folder_;
  std::filesystem::path path_;  // empty for the default name
  std::string suffix_ = ".tar.gz";
  Compression compression_ = Compression::kGzip;
  bool may_overwrite_ = false;

  std::mutex mutex_;
  std::string pending_path_;
  bool is_abandoned_ = false;
  bool is_committed_ = false;
};

}  // namespace profpack
