#include "agent/formats/message_text.h"

#include <vector>

#include "collectors/base/text.h"

namespace profpack {

using google::protobuf::FieldDescriptor;

void edit_text_fields(google::protobuf::Message& message,
                      const std::function<void(std::string&)>& edit,
                      bool (*skips)(const FieldDescriptor&)) {
  const google::protobuf::Reflection& access = *message.GetReflection();
  std::vector<const FieldDescriptor*> fields;
  access.ListFields(message, &fields);
  for (const FieldDescriptor* field : fields) {
    const auto edited = [&](std::string text) {
      edit(text);
      return text;
    };
    const bool is_text = field->cpp_type() == FieldDescriptor::CPPTYPE_STRING;
    if (!is_text && field->message_type() == nullptr) continue;
    if (skips != nullptr && skips(*field)) continue;
    if (field->is_repeated()) {
      for (int index = 0; index < access.FieldSize(message, field); ++index) {
        if (is_text) {
          access.SetRepeatedString(&message, field, index,
                                   edited(access.GetRepeatedString(message, field, index)));
        } else {
          edit_text_fields(*access.MutableRepeatedMessage(&message, field, index), edit, skips);
        }
      }
    } else if (is_text) {
      access.SetString(&message, field, edited(access.GetString(message, field)));
    } else {
      edit_text_fields(*access.MutableMessage(&message, field), edit, skips);
    }
  }
}

void make_printable(google::protobuf::Message& message) {
  edit_text_fields(message, [](std::string& text) { text = printable(text); });
}

}  // namespace profpack
