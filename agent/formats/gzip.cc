#include "agent/formats/gzip.h"

#define ZLIB_CONST
#include <libdeflate.h>
#include <zlib.h>

#include <array>
#include <memory>
#include <stdexcept>

namespace profpack {
namespace {

constexpr int kGzipWrapper = 16;

// Passes the output to `consume` in pieces, and returns whether the input was whole. Like gzip, it
// reads concatenated files and ignores padding at the end.
template <typename Consumer>
bool inflate_all(std::string_view packed, Consumer consume) {
  z_stream stream{};
  if (inflateInit2(&stream, MAX_WBITS + kGzipWrapper) != Z_OK) throw std::bad_alloc{};
  const std::unique_ptr<z_stream, decltype(&inflateEnd)> owner{&stream, &inflateEnd};
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  stream.avail_in = static_cast<uInt>(packed.size());
  std::array<char, 65'536> piece;
  int result = Z_OK;
  while (result == Z_OK) {
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    result = inflate(&stream, Z_NO_FLUSH);
    consume(std::string_view{piece.data(), piece.size() - stream.avail_out});
    if (result == Z_STREAM_END && is_gzip(packed.substr(packed.size() - stream.avail_in))) {
      result = inflateReset(&stream);
    }
  }
  return result == Z_STREAM_END;
}

}  // namespace

// libdeflate is about twice as fast as zlib, but writes no comment.
std::string gzip(std::string_view bytes, std::string comment) {
  constexpr int kLevel = 6;
  constexpr std::size_t kFlagsAt = 3;
  constexpr char kHasComment = 0x10;
  constexpr std::size_t kHeaderBytes = 10;
  const std::unique_ptr<libdeflate_compressor, decltype(&libdeflate_free_compressor)> compressor{
      libdeflate_alloc_compressor(kLevel), &libdeflate_free_compressor};
  if (!compressor) throw std::bad_alloc{};
  const std::size_t room = libdeflate_gzip_compress_bound(compressor.get(), bytes.size());
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a string would fill it, and most stays untouched
  const auto buffer = std::make_unique_for_overwrite<char[]>(room);
  const std::size_t size =
      libdeflate_gzip_compress(compressor.get(), bytes.data(), bytes.size(), buffer.get(), room);
  if (size == 0) throw std::runtime_error{"cannot compress a profile"};
  std::string packed{buffer.get(), size};
  if (!comment.empty()) {
    packed[kFlagsAt] = kHasComment;
    packed.insert(kHeaderBytes, comment += '\0');
  }
  return packed;
}

bool is_gzip(std::string_view bytes) { return bytes.starts_with("\x1f\x8b"); }

Gunzipped gunzip(std::string_view packed, Quota& bytes) {
  // The size in the trailer cannot be trusted, so a first pass only measures.
  const std::uint64_t before = bytes.left();
  inflate_all(packed, [&](std::string_view piece) { bytes.spend(piece.size()); });
  Gunzipped result;
  result.bytes.reserve(before - bytes.left());
  result.is_whole = inflate_all(packed, [&](std::string_view piece) { result.bytes += piece; });
  return result;
}

}  // namespace profpack
