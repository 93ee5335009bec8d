#pragma once

#include <google/protobuf/message.h>

#include <functional>
#include <string>

namespace profpack {

// Visits every string at any depth, the keys of maps too. It goes by reflection, so that a field
// that is added later cannot be forgotten.
using TextEdit = std::function<void(const google::protobuf::FieldDescriptor&, std::string&)>;
void edit_text_fields(google::protobuf::Message& message, const TextEdit& edit);

void make_printable(google::protobuf::Message& message);

}  // namespace profpack
