// What secrets, and the names that they are given under, look like.
#pragma once

#include <string_view>

namespace profpack {

// Such as "--db-password", "apiKey" or "AWS_SECRET_ACCESS_KEY".
bool is_name_of_secret(std::string_view name);

// A run of letters, digits, '+', '_' and '-' that a service would issue and no person would type.
bool looks_like_token(std::string_view run);

}  // namespace profpack
