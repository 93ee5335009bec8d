#include "agent/server/http.h"

#include <fmt/format.h>

#include <cctype>

#include "collectors/base/text.h"

namespace profpack {
namespace {

std::string decode(std::string_view text) {
  std::string plain;
  for (; !text.empty(); text.remove_prefix(1)) {
    const bool is_escape = text.starts_with('%') && text.size() >= 3;
    if (const auto byte =
            is_escape ? parse_number<std::uint8_t>(text.substr(1, 2), 16) : std::nullopt) {
      plain += static_cast<char>(*byte);
      text.remove_prefix(2);
    } else {
      plain += text.front() == '+' ? ' ' : text.front();
    }
  }
  return plain;
}

std::string encode(std::string_view text) {
  std::string encoded;
  for (const unsigned char byte : text) {
    const bool is_plain = std::isalnum(byte) != 0 || byte == '_';
    encoded += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  return encoded;
}

}  // namespace

Query::Query(std::string_view encoded) {
  for (auto field = take_word(encoded, "&"); !field.empty(); field = take_word(encoded, "&")) {
    const std::size_t equals = field.find('=');
    add(decode(field.substr(0, equals)),
        equals == std::string_view::npos ? "" : decode(field.substr(equals + 1)));
  }
}

std::vector<std::string> Query::all(std::string_view key) const {
  std::vector<std::string> values;
  for (const auto& [name, value] : fields_) {
    if (name == key) values.push_back(value);
  }
  return values;
}

std::optional<std::string> Query::first(std::string_view key) const {
  const auto values = all(key);
  return values.empty() ? std::nullopt : std::optional{values.front()};
}

std::optional<std::string> Query::last(std::string_view key) const {
  const auto values = all(key);
  return values.empty() ? std::nullopt : std::optional{values.back()};
}

std::string Query::encoded() const {
  std::string text;
  for (const auto& [key, value] : fields_) {
    text += fmt::format("{}{}={}", text.empty() ? "" : "&", encode(key), encode(value));
  }
  return text;
}

HttpResponse HttpResponse::text(std::string body, unsigned status) {
  return {status, {{"Content-Type", "text/plain; charset=utf-8"}}, std::move(body)};
}

HttpResponse HttpResponse::json(std::string body, unsigned status) {
  return {status, {{"Content-Type", "application/json; charset=utf-8"}}, std::move(body)};
}

HttpResponse HttpResponse::attachment(std::string body, std::string_view file_name,
                                      std::string content_type) {
  return {200,
          {{"Content-Type", std::move(content_type)},
           {"Content-Disposition", fmt::format("attachment; filename=\"{}\"", file_name)}},
          std::move(body)};
}

}  // namespace profpack
