#include "agent/formats/json.h"

#include <google/protobuf/util/json_util.h>

#include <stdexcept>

namespace profpack {

std::string to_json(const google::protobuf::Message& message, bool is_indented) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = is_indented;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string json;
  if (!google::protobuf::util::MessageToJsonString(message, &json, options).ok()) {
    throw std::runtime_error{"cannot write JSON for " + message.GetTypeName()};
  }
  return json;
}

void parse_json(const std::string& json, google::protobuf::Message& message) {
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  if (!google::protobuf::util::JsonStringToMessage(json, &message, options).ok()) {
    throw std::runtime_error{"cannot read the JSON of " + message.GetTypeName()};
  }
}

}  // namespace profpack
