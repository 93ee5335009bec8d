#include "agent/capture/attachments.h"

#include <fmt/format.h>

#include <algorithm>

#include "agent/capture/log_tail.h"
#include "agent/formats/gzip.h"
#include "agent/privacy/masking.h"
#include "collectors/base/task.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

constexpr std::size_t kMostAttachments = 16;
constexpr Duration kPatience = 5s;

std::string safe_name(std::string_view path) {
  constexpr std::size_t kLongest = 60;
  std::string name = safe_in_names(std::string{file_name_of(path).substr(0, kLongest)});
  if (name.empty()) return "_";
  if (name.starts_with('.') || name.starts_with('-')) name.front() = '_';
  return name;
}

// A crash or a rotation leaves runs of zeros in a log. Many other zeros mean that it is no text,
// and then no secret in it could be found.
std::string plain_text_of(std::string_view bytes) {
  constexpr std::string_view kHole{"\0\0\0\0", 4};
  constexpr std::ptrdiff_t kBytesPerZero = 1000;
  std::string text;
  for (std::size_t start = 0; (start = bytes.find(kHole)) != std::string_view::npos;) {
    text += bytes.substr(0, start);
    bytes.remove_prefix(std::min(bytes.find_first_not_of('\0', start), bytes.size()));
  }
  text += bytes;
  if (is_gzip(text) || std::ranges::count(text, '\0') > 1 + std::ssize(text) / kBytesPerZero) {
    throw Unavailable{"it is binary, packed or UTF-16, so its secrets cannot be masked",
                      "attach a copy in UTF-8"};
  }
  return text;
}

std::string masked_text_of(const Attachment& attachment) {
  const Tail tail =
      attachment.is_journal ? tail_of_journal(attachment.source) : tail_of_file(attachment.source);
  const std::string plain = plain_text_of(tail.bytes);
  if (!tail.is_cut) return masked_lines(without_byte_order_mark(plain));
  // The cut may have parted a secret from its name.
  constexpr std::size_t kLongestSecret = 8192;
  const std::size_t start = std::min({plain.find('\n'), kLongestSecret, plain.size()});
  return "[only the last 1 MiB is attached]" +
         masked_lines("\n" + plain.substr(std::min(start + 1, plain.size())));
}

}  // namespace

std::vector<Attachment> plan_attachments(const std::vector<std::string>& files,
                                         const std::optional<std::string>& journal_unit) {
  if (files.size() > kMostAttachments) {
    throw BadInput{fmt::format("--attach: {} files are too many; name at most {}", files.size(),
                               kMostAttachments)};
  }
  std::vector<Attachment> all;
  if (journal_unit) all.push_back({"journal.txt", *journal_unit, true});
  for (const std::string& path : files) {
    if (trimmed(path).empty()) throw BadInput{"--attach: it is empty; give a file's path"};
    if (std::ranges::count(all, path, &Attachment::source) > 0) continue;
    std::string name = safe_name(path);
    for (int copy = 2; std::ranges::count(all, name, &Attachment::name) > 0; ++copy) {
      name = fmt::format("{}-{}", copy, safe_name(path));
    }
    all.push_back({name, path});
  }
  return all;
}

void attach(Contents& contents, std::span<const Attachment> attachments) {
  std::vector<std::future<std::string>> texts;
  for (const Attachment& each : attachments) {
    texts.push_back(start_task<std::string>("attach", [each] { return masked_text_of(each); }));
  }
  Supervisor supervisor{{}, kPatience};
  for (std::size_t index = 0; index < texts.size(); ++index) {
    const Attachment& each = attachments[index];
    const auto note = [&](std::string_view why) {
      contents.manifest.add_notes(printable(fmt::format(
          "cannot attach {}{}: {}", each.is_journal ? "the journal of " : "",
          each.is_journal ? std::string_view{each.source} : file_name_of(each.source), why)));
    };
    try {
      contents.files.push_back({kAttachmentsFolder + each.name,
                                supervisor.get(std::move(texts[index])),
                                std::chrono::system_clock::now()});
    } catch (const Stuck&) {
      note("reading it takes too long; check that its file system answers");
    } catch (const std::exception& error) {
      note(error.what());
    }
  }
}

}  // namespace profpack
