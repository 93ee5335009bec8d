#include "agent/server/http.h"

#include <fmt/format.h>

#include "agent/net/server_url.h"
#include "collectors/base/text.h"

namespace profpack {

Query::Query(std::string_view encoded) {
  for (auto field = take_word(encoded, "&"); !field.empty(); field = take_word(encoded, "&")) {
    const std::size_t equals = field.find('=');
    add(percent_decoded(field.substr(0, equals)),
        equals == std::string_view::npos ? "" : percent_decoded(field.substr(equals + 1)));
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
    text += fmt::format("{}{}={}", text.empty() ? "" : "&", percent_encoded(key),
                        percent_encoded(value));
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
