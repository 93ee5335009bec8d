#include <algorithm>
#include <pugixml.hpp>
#include <stdexcept>

#include "agent/net/server_url.h"
#include "agent/store/store_request.h"
#include "collectors/base/text.h"

namespace profpack {
namespace {

std::string plain_word(const pugi::xml_node& element) {
  constexpr std::size_t kLongest = 40;
  const std::string_view text = trimmed(element.child_value());
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '-'; };
  return std::string{text.size() <= kLongest && std::ranges::all_of(text, is_plain) ? text : ""};
}

}  // namespace

ErrorReply::ErrorReply(std::string_view xml) {
  pugi::xml_document document;
  document.load_buffer(xml.data(), xml.size());  // what came before any damage is kept
  const pugi::xml_node error = document.select_node("//Error").node();
  code = plain_word(error.child("Code"));
  region = plain_word(error.child("Region"));
}

ListReply::ListReply(std::string_view xml) {
  pugi::xml_document document;
  const bool is_whole = document.load_buffer(xml.data(), xml.size());
  const pugi::xml_node list = document.child("ListBucketResult");
  // Even a 200 may break off, or hold an error.
  if (!is_whole || list.empty()) {
    throw std::runtime_error{"the store's reply is no list of objects; check its endpoint"};
  }
  const bool is_encoded = trimmed(list.child_value("EncodingType")) == "url";
  for (const pugi::xml_node& object : list.children("Contents")) {
    const std::string key = object.child_value("Key");
    keys.push_back(is_encoded ? percent_decoded(key) : key);
  }
  is_truncated = trimmed(list.child_value("IsTruncated")) == "true";
  next_token = list.child_value("NextContinuationToken");
}

}  // namespace profpack
