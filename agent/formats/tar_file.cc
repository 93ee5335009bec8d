#include "agent/formats/tar_file.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <array>
#include <clocale>
#include <memory>
#include <stdexcept>

#include "agent/formats/gzip.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

la_ssize_t append(archive* /*writer*/, void* output, const void* bytes, std::size_t size) noexcept {
  try {
    static_cast<std::string*>(output)->append(static_cast<const char*>(bytes), size);
    return static_cast<la_ssize_t>(size);
  } catch (const std::exception&) {
    return -1;
  }
}

// libarchive converts names to the thread's character set, and drops those that do not fit.
class Utf8Scope {
 public:
  Utf8Scope() = default;
  Utf8Scope(const Utf8Scope&) = delete;
  Utf8Scope& operator=(const Utf8Scope&) = delete;
  ~Utf8Scope() { uselocale(previous_); }

 private:
  static locale_t utf8() {
    static auto* const kLocale = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    return kLocale;
  }

  locale_t previous_ = uselocale(utf8());
};

class ArchiveReader {
 public:
  explicit ArchiveReader(std::string_view bytes) : bytes_(bytes) {
    archive_read_support_filter_bzip2(get());
    archive_read_support_filter_xz(get());
    archive_read_support_filter_zstd(get());
    archive_read_support_format_empty(get());
    archive_read_support_format_raw(get());
    archive_read_support_format_tar(get());
    archive_read_support_format_zip(get());
  }

  Unpacked read() && {
    int result = archive_read_open_memory(get(), bytes_.data(), bytes_.size());
    archive_entry* header = nullptr;
    Quota entries = kArchiveEntries;
    while (result != ARCHIVE_FATAL) {
      result = archive_read_next_header(get(), &header);
      if (result != ARCHIVE_OK && result != ARCHIVE_WARN) break;
      entries.spend();
      if (!read_entry(header)) return std::move(unpacked_);
    }
    if (result != ARCHIVE_EOF || lacks_end_marker()) {
      unpacked_.damage.push_back("it is cut short or corrupt" +
                                 (last_path_.empty() ? "" : " after " + last_path_));
    }
    return std::move(unpacked_);
  }

 private:
  [[nodiscard]] archive* get() const { return reader_.get(); }
  [[nodiscard]] int format() const { return archive_format(get()) & ARCHIVE_FORMAT_BASE_MASK; }

  // To libarchive, a tar that is cut between two entries has simply ended.
  [[nodiscard]] bool lacks_end_marker() const {
    return format() == ARCHIVE_FORMAT_TAR &&
           archive_filter_bytes(get(), 0) == archive_read_header_position(get());
  }

  // Returns whether there may be more.
  bool read_entry(archive_entry* header) {
    unpacked_.is_archive = format() != ARCHIVE_FORMAT_RAW;
    const char* path = archive_entry_pathname(header);
    ArchiveEntry entry{.path = unpacked_.is_archive && path != nullptr ? path : "",
                       .time = time_of(header)};
    last_path_ = printable(entry.path);
    Quota{quota_}.spend(archive_entry_size(header));  // refuses a declared size at once
    quota_.spend(entry.path.size());
    entry.bytes.reserve(archive_entry_size(header));
    std::array<char, 65'536> piece;
    la_ssize_t size = 0;
    while ((size = archive_read_data(get(), piece.data(), piece.size())) > 0) {
      quota_.spend(size);
      entry.bytes.append(piece.data(), size);
    }
    if (size < 0) {
      unpacked_.damage.push_back(trouble_with(header));
    } else if (archive_entry_filetype(header) == AE_IFREG &&
               archive_entry_hardlink(header) == nullptr) {
      unpacked_.entries.push_back(std::move(entry));
    }
    return size != ARCHIVE_FATAL;
  }

  [[nodiscard]] std::string trouble_with(archive_entry* header) const {
    if (archive_entry_is_encrypted(header) != 0) return last_path_ + " needs a password";
    return "it is cut short or corrupt" + (last_path_.empty() ? "" : " in " + last_path_);
  }

  static std::chrono::system_clock::time_point time_of(archive_entry* header) {
    constexpr std::time_t kLatest = (std::time_t{1} << 33) - 1;  // for ustar, and for the clock
    return std::chrono::system_clock::from_time_t(
        std::clamp<std::time_t>(archive_entry_mtime(header), 0, kLatest));
  }

  Utf8Scope locale_;
  std::unique_ptr<archive, decltype(&archive_read_free)> reader_{archive_read_new(),
                                                                 &archive_read_free};
  std::string_view bytes_;
  Quota quota_ = kArchiveBytes;
  std::string last_path_;
  Unpacked unpacked_;
};

}  // namespace

std::string write_archive(std::span<const ArchiveEntry> entries, Compression compression) {
  std::string output;
  const std::unique_ptr<archive, decltype(&archive_write_free)> owner{archive_write_new(),
                                                                      &archive_write_free};
  archive* writer = owner.get();
  const auto check = [&](la_ssize_t result) {
    if (result >= 0) return;
    const char* cause = archive_error_string(writer);
    throw std::runtime_error{std::string{"cannot pack the bundle: "} +
                             (cause != nullptr ? cause : "out of memory")};
  };

  check(archive_write_set_format_ustar(writer));
  if (compression == Compression::kGzip) check(archive_write_add_filter_gzip(writer));
  if (compression == Compression::kZstd) check(archive_write_add_filter_zstd(writer));
  check(archive_write_set_bytes_in_last_block(writer, 1));  // padding would spoil a compressed file
  check(archive_write_open(writer, &output, nullptr, append, nullptr));
  for (const ArchiveEntry& entry : entries) {
    const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> header{archive_entry_new(),
                                                                               &archive_entry_free};
    archive_entry_set_pathname(header.get(), entry.path.c_str());
    archive_entry_set_filetype(header.get(), AE_IFREG);
    archive_entry_set_perm(header.get(), 0600);
    archive_entry_set_size(header.get(), static_cast<la_int64_t>(entry.bytes.size()));
    archive_entry_set_mtime(header.get(), std::chrono::system_clock::to_time_t(entry.time), 0);
    check(archive_write_header(writer, header.get()));
    check(archive_write_data(writer, entry.bytes.data(), entry.bytes.size()));
  }
  check(archive_write_close(writer));
  return output;
}

Unpacked read_archive(std::string bytes) {
  // gzip is undone here: libarchive skips its checksum, and loses the last 64 KiB of a cut file.
  // There may be two layers, since web servers compress compressed files.
  bool is_whole = true;
  for (int layer = 0; layer < 2 && is_gzip(bytes); ++layer) {
    Quota quota = kArchiveBytes;
    Gunzipped inner = gunzip(bytes, quota);
    bytes = std::move(inner.bytes);
    is_whole = is_whole && inner.is_whole;
  }
  Unpacked unpacked = ArchiveReader{bytes}.read();
  if (!is_whole && unpacked.damage.empty()) {
    unpacked.damage.emplace_back("its compressed data is cut short or corrupt");
  }
  return unpacked;
}

}  // namespace profpack
