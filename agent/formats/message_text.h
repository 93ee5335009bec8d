#pragma once

#include <google/protobuf/message.h>

#include <functional>
#include <string>

namespace profpack {

// Edits every string at any depth, the keys of maps too, but for the fields that `skips` picks.
// It goes by reflection, so that a field that is added later cannot be forgotten.
void edit_text_fields(google::protobuf::Message& message,
                      const std::function<void(std::string&)>& edit,
                      bool (*skips)(const google::protobuf::FieldDescriptor&) = nullptr);

void make_printable(google::protobuf::Message& message);

}  // namespace profpack
