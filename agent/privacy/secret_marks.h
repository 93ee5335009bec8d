// What marks a word as a secret, or as the name of one.
#pragma once

#include <initializer_list>
#include <string_view>

namespace profpack {

// Such as "--db-password", "apiKey" or "AWS_SECRET_ACCESS_KEY".
bool is_name_of_secret(std::string_view name);

// Such as `name="db.password"` or `<name>apiKey</name>`, which announce the next `value`.
bool is_label_of_secret(std::string_view text);

// A run of letters, digits, '+', '_' and '-' that a service would issue and no person would type.
bool looks_like_token(std::string_view run);

// In any case.
bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words);

}  // namespace profpack
