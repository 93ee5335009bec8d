// A finding, or a piece of its evidence, whose text names a function keeps that name as data.
#pragma once

#include <string>
#include <string_view>

namespace profpack {

// Stands for the function in a rule's text. It is too long to be a thread's or a process's name.
inline constexpr std::string_view kFunction = "{the function's name}";

// Draws the text with this function. The first call splits the text at `placeholder`.
template <typename Message>
Message& set_function(Message& message, const std::string& function,
                      std::string_view placeholder = kFunction) {
  if (!message.has_sentence()) {
    const std::size_t at = message.text().find(placeholder);
    if (at == std::string::npos) return message;
    message.mutable_sentence()->set_before(message.text().substr(0, at));
    message.mutable_sentence()->set_after(message.text().substr(at + placeholder.size()));
  }
  message.mutable_sentence()->set_function(function);
  message.set_text(message.sentence().before() + function + message.sentence().after());
  return message;
}

}  // namespace profpack
