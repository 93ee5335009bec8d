#pragma once

#include <google/protobuf/message.h>

#include <string>

namespace profpack {

// With snake_case keys, and with every field that is not optional.
std::string to_json(const google::protobuf::Message& message, bool is_indented = true);

// Passes over keys that a newer version has added. Throws std::runtime_error.
void parse_json(const std::string& json, google::protobuf::Message& message);

}  // namespace profpack
