#include "gzip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <stdexcept>

namespace profpack {

std::string gzip(std::string_view bytes, std::string comment) {
  constexpr int kGzipWrapper = 16;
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

}  // namespace profpack
