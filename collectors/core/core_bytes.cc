#include "collectors/core/core_bytes.h"

#include <elf.h>
#include <fcntl.h>
#include <zstd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <mutex>

namespace profpack {

class CoreBytes::Unpacker {
 public:
  explicit Unpacker(int fd) : fd_(fd) {}

  std::size_t read(std::uint64_t offset, std::span<std::byte> out) {
    const std::scoped_lock lock{mutex_};
    const bool may_end_early = out.size() > kLongRead && kept_.contains(offset / kPage);
    std::size_t done = 0;
    while (done < out.size()) {
      const std::uint64_t at = offset + done;
      if (may_end_early && !kept_.contains(at / kPage)) break;
      const std::span<const std::byte> bytes = page(at / kPage);
      if (bytes.size() <= at % kPage) break;
      const std::size_t count = std::min(bytes.size() - at % kPage, out.size() - done);
      std::memcpy(&out[done], &bytes[at % kPage], count);
      done += count;
    }
    return done;
  }

  void keep(std::vector<unwind::AddressRange> ranges) {
    const std::scoped_lock lock{mutex_};
    std::ranges::sort(ranges, {}, &unwind::AddressRange::start);
    std::uint64_t number = 0;
    for (const auto& [start, end] : ranges) {
      for (number = std::max(number, start / kPage); number < (end + kPage - 1) / kPage; ++number) {
        const std::span<const std::byte> bytes = page(number);
        if (bytes.empty() || kept_.size() == kMostKeptBytes / kPage) return;
        kept_.try_emplace(number, bytes.begin(), bytes.end());
      }
    }
  }

 private:
  static constexpr std::uint64_t kPage = 4096;
  static constexpr std::uint64_t kChunk = 32 * kPage;
  static constexpr std::size_t kLongRead = 1 << 16;
  static constexpr int kMostPasses = 16;

  // Valid until the next call. Short or empty at the end of the file.
  std::span<const std::byte> page(std::uint64_t number) {
    if (const auto kept = kept_.find(number); kept != kept_.end()) return kept->second;
    const std::uint64_t offset = number * kPage;
    if (offset >= end_ || (offset < chunk_start_ && !rewind())) return {};
    while (offset >= chunk_start_ + chunk_.size()) {
      if (!unpack_chunk()) return {};
    }
    const auto rest = std::span{chunk_}.subspan(offset - chunk_start_);
    return rest.first(std::min(rest.size(), kPage));
  }

  bool rewind() {
    if (passes_ == kMostPasses) return false;
    ++passes_;
    ZSTD_DCtx_reset(context_.get(), ZSTD_reset_session_only);
    input_ = {};
    packed_offset_ = chunk_start_ = 0;
    chunk_.clear();
    return true;
  }

  // Damage ends the file as a cut does.
  bool unpack_chunk() {
    chunk_start_ += chunk_.size();
    chunk_.resize(kChunk);
    ZSTD_outBuffer output{chunk_.data(), chunk_.size(), 0};
    while (output.pos < output.size) {
      if (input_.pos == input_.size) {
        input_ = {packed_.data(), read_at(fd_, packed_offset_, packed_), 0};
        packed_offset_ += input_.size;
      }
      const std::size_t before = output.pos;
      const bool has_failed =
          ZSTD_isError(ZSTD_decompressStream(context_.get(), &output, &input_)) != 0;
      if (has_failed || (input_.size == 0 && output.pos == before)) {
        end_ = chunk_start_ + output.pos;
        break;
      }
    }
    chunk_.resize(output.pos);
    return !chunk_.empty();
  }

  int fd_;
  std::mutex mutex_;
  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_{ZSTD_createDCtx(), &ZSTD_freeDCtx};
  std::vector<std::byte> packed_ = std::vector<std::byte>(kChunk);
  std::uint64_t packed_offset_ = 0;
  ZSTD_inBuffer input_{};
  std::vector<std::byte> chunk_;
  std::uint64_t chunk_start_ = 0;
  std::uint64_t end_ = UINT64_MAX;  // until it has been reached
  int passes_ = 1;
  std::map<std::uint64_t, std::vector<std::byte>> kept_;  // by page number
};

CoreBytes::CoreBytes(UniqueFd file) : file_(std::move(file)) {
  std::uint32_t magic = 0;
  read_at(file_.get(), 0, bytes_of(magic));
  if (magic == ZSTD_MAGICNUMBER) unpacker_ = std::make_unique<Unpacker>(file_.get());
}

CoreBytes::~CoreBytes() = default;

std::size_t CoreBytes::read(std::uint64_t offset, std::span<std::byte> out) const {
  return unpacker_ ? unpacker_->read(offset, out) : read_at(file_.get(), offset, out);
}

void CoreBytes::keep(std::vector<unwind::AddressRange> offsets) const {
  if (unpacker_) unpacker_->keep(std::move(offsets));
}

bool is_core_file(const UniqueFd& file) {
  Elf64_Ehdr header{};
  CoreBytes{UniqueFd{fcntl(file.get(), F_DUPFD_CLOEXEC, 0)}}.read(0, bytes_of(header));
  return std::memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 && header.e_type == ET_CORE;
}

}  // namespace profpack
