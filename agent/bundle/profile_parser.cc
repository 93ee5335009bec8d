#include "agent/bundle/profile_parser.h"

#include <boost/locale/encoding_utf.hpp>

#include "agent/bundle/foreign_frames.h"
#include "agent/bundle/legacy_forms.h"
#include "agent/formats/gzip.h"
#include "agent/formats/profile_decoder.h"
#include "agent/formats/profile_totals.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

// Windows PowerShell saves redirected text as UTF-16. iconv would load a module of the host's libc,
// which the archive's libc cannot use.
std::string from_utf16(std::string_view bytes) {
  namespace conv = boost::locale::conv;
  const std::size_t high = bytes.starts_with('\xfe') ? 0 : 1;
  const auto byte = [&](std::size_t at) { return static_cast<unsigned char>(bytes[at]); };
  std::u16string units;
  for (std::size_t at = 2; at + 1 < bytes.size(); at += 2) {
    units += static_cast<char16_t>(byte(at + high) << 8 | byte(at + 1 - high));
  }
  std::string text = conv::utf_to_utf<char>(units);  // leaves out what is not valid
  if (bytes.size() % 2 != 0 || conv::utf_to_utf<char16_t>(text) != units) {
    throw Malformed{"it cannot be read as UTF-16; save it again as UTF-8"};
  }
  return text;
}

std::string kind_of(const pprof::Profile& profile) {
  const std::string& shown = text_at(profile, profile.sample_type(shown_column(profile)).type());
  const auto is_busy = [&](const auto& type) { return text_at(profile, type.type()) == "busy"; };
  if (shown == "cpu" && std::ranges::any_of(profile.sample_type(), is_busy)) return "recent";
  if (shown == "cpu" || text_at(profile, profile.period_type().type()) == "cpu") return "cpu";
  if (shown.starts_with("alloc_")) return "allocs";
  if (shown.starts_with("inuse_") || shown == "space") return "heap";
  if (shown == "goroutine" || shown == "threadcreate" || shown == "wall" || shown == "resident")
    return shown;
  return {};
}

std::string why_not_a_profile(std::string_view bytes) {
  const std::string_view start = bytes.substr(0, 512);
  std::string_view rest = start;
  const std::string_view first = take_word(rest, " \t\r\n");
  if (first.empty()) return "it is empty; get it again";
  if (is_go_trace(bytes)) return "it is a Go execution trace; open it with: go tool trace";
  if (first == "goroutine" && rest.find(" [") != std::string_view::npos) {
    return "it is a goroutine dump, as debug=2 gives; ask for debug=0 or debug=1";
  }
  if (first.starts_with("PERFILE2")) return "it is perf's own file; give the text of: perf script";
  if (first.starts_with('<')) return "it is a web page, not a profile; check the URL that gave it";
  if (first == "%warn") {
    return "tcmalloc's sampling was off; start the program with TCMALLOC_SAMPLE_PARAMETER=524288";
  }
  return "it is no bundle or profile that profpack knows, or is cut short; give a tar, a zip, a "
         "folder, a pprof file, folded stacks, perf script's text, or a profile of Go's, "
         "gperftools' or jemalloc's";
}

ParsedProfile parse_plain(std::string_view bytes, ProfileQuotas& quotas) {
  if (auto cpu = parse_legacy_cpu(bytes, quotas)) return std::move(*cpu);
  for (const auto parse : {parse_legacy_text, parse_jemalloc_text}) {
    auto text = parse(bytes, quotas);
    if (!text) continue;
    drop_allocator_frames(text->message);
    return std::move(*text);
  }
  std::optional<pprof::Profile> message = decode_profile(bytes, quotas);
  if (!message) {
    for (const auto parse : {parse_perf_script, parse_folded}) {
      if (auto text = parse(bytes, quotas)) return std::move(*text);
    }
    throw Malformed{why_not_a_profile(bytes)};
  }
  std::string kind = kind_of(*message);
  return {std::move(*message), std::move(kind)};
}

}  // namespace

ParsedProfile parse_profile(std::string_view bytes, ProfileQuotas& quotas) {
  std::string decoded;
  if (is_gzip(bytes)) {
    Gunzipped inner = gunzip(bytes, quotas.bytes);
    if (!inner.is_whole) throw Malformed{"it is cut short or corrupt; get it again"};
    bytes = decoded = std::move(inner.bytes);
  } else {
    quotas.bytes.spend(bytes.size());
  }
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) {
    bytes = decoded = from_utf16(bytes);
  }
  return parse_plain(without_byte_order_mark(bytes), quotas);
}

bool is_go_trace(std::string_view bytes) {
  return bytes.starts_with("go 1.") && bytes.substr(0, 16).find(" trace") != std::string_view::npos;
}

}  // namespace profpack
