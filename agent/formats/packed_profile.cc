#include "agent/formats/packed_profile.h"

#include <google/protobuf/io/coded_stream.h>

#include <array>
#include <stdexcept>
#include <utility>

namespace profpack {
namespace {

using google::protobuf::io::CodedInputStream;
using google::protobuf::io::CodedOutputStream;

constexpr int kLengthDelimited = 2;
constexpr std::uint8_t kSampleTag = pprof::Profile::kSampleFieldNumber << 3 | kLengthDelimited;

void for_each_packed(std::string_view samples, const auto& visit) {
  CodedInputStream in{reinterpret_cast<const std::uint8_t*>(samples.data()),
                      static_cast<int>(samples.size())};
  for (int size = 0; in.ReadTag() == kSampleTag && in.ReadVarintSizeAsInt(&size); in.Skip(size)) {
    visit(samples.data() + in.CurrentPosition(), size);
  }
}

}  // namespace

void append_sample(std::string& profile, std::string_view sample) {
  std::array<std::uint8_t, 16> head{kSampleTag};
  const std::uint8_t* end = CodedOutputStream::WriteVarint64ToArray(sample.size(), &head[1]);
  profile.append(reinterpret_cast<const char*>(head.data()), end - head.data()).append(sample);
}

std::size_t PackedProfile::sample_count() const {
  std::size_t count = tables().sample_size();
  for_each_packed(packed_samples_, [&](const char* /*bytes*/, int /*size*/) { ++count; });
  return count;
}

void PackedProfile::for_each_sample(const std::function<void(const pprof::Sample&)>& visit) const {
  for (const pprof::Sample& sample : tables().sample()) visit(sample);
  pprof::Sample sample;
  for_each_packed(packed_samples_, [&](const char* bytes, int size) {
    sample.ParseFromArray(bytes, size);
    visit(sample);
  });
}

// The bytes are those of the whole message, in which only the sample types come before the samples.
std::string PackedProfile::serialized() const {
  pprof::Profile first;
  *first.mutable_sample_type() = tables().sample_type();
  return tables().SerializeAsString().insert(first.ByteSizeLong(), packed_samples_);
}

pprof::Profile& PackedProfile::message() const {
  if (!message_) throw std::logic_error{"there is no pprof profile"};
  return *message_;
}

pprof::Profile& PackedProfile::unpacked() const {
  if (packed_samples_.empty()) return message();
  pprof::Profile parsed;
  parsed.ParseFromString(packed_samples_);
  message().mutable_sample()->Swap(parsed.mutable_sample());
  std::string{}.swap(packed_samples_);
  return message();
}

}  // namespace profpack
