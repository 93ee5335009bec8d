#include "agent/formats/gzip.h"

#define ZLIB_CONST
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

std::string gzip(std::string_view bytes, std::string comment) {
  constexpr int kMemoryLevel = 8;
  z_stream stream{};
  if (deflateInit2(&stream, Z_DEFAULT_COMPRESSION, Z_DEFLATED, MAX_WBITS + kGzipWrapper,
                   kMemoryLevel, Z_DEFAULT_STRATEGY) != Z_OK) {
    throw std::bad_alloc{};
  }
  gz_header header{.comment = reinterpret_cast<Bytef*>(comment.data())};
  if (!comment.empty()) deflateSetHeader(&stream, &header);
  std::string packed(deflateBound(&stream, bytes.size()), '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());  // protobuf stops at 2 GiB
  stream.next_out = reinterpret_cast<Bytef*>(packed.data());
  stream.avail_out = static_cast<uInt>(packed.size());
  const int result = deflate(&stream, Z_FINISH);
  packed.resize(stream.total_out);
  deflateEnd(&stream);
  if (result != Z_STREAM_END) throw std::runtime_error{"cannot compress a profile"};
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
