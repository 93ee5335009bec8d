#include "tar_file.h"

#include <archive.h>
#include <archive_entry.h>

#include <memory>
#include <stdexcept>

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

std::vector<ArchiveEntry> read_archive(std::string_view bytes) {
  const std::unique_ptr<archive, decltype(&archive_read_free)> reader{archive_read_new(),
                                                                      &archive_read_free};
  archive_read_support_format_tar(reader.get());
  std::vector<ArchiveEntry> entries;
  archive_entry* header = nullptr;
  int result = archive_read_open_memory(reader.get(), bytes.data(), bytes.size());
  while (result == ARCHIVE_OK &&
         (result = archive_read_next_header(reader.get(), &header)) == ARCHIVE_OK) {
    const char* path = archive_entry_pathname(header);
    const la_int64_t size = archive_entry_size(header);
    std::string contents(std::min<std::size_t>(size, bytes.size()), '\0');
    if (path == nullptr ||
        archive_read_data(reader.get(), contents.data(), contents.size()) != size) {
      break;
    }
    entries.push_back({path, std::move(contents),
                       std::chrono::system_clock::from_time_t(archive_entry_mtime(header))});
  }
  if (result != ARCHIVE_EOF) throw std::runtime_error{"the bundle is not a whole tar file"};
  return entries;
}

}  // namespace profpack
