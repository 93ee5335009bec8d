// Headless Chromium, driven over a pipe by its DevTools protocol. It can resolve no address.
#pragma once

#include <google/protobuf/struct.pb.h>

#include <string>
#include <vector>

#include "child.h"

namespace profpack::test {

class Browser {
 public:
  Browser();
  Browser(const Browser&) = delete;
  Browser& operator=(const Browser&) = delete;
  ~Browser();

  // Saves the page as a file, and waits until it is drawn. Returns how many milliseconds that took.
  // `fragment` starts with "#".
  double open(const std::string& html, const std::string& fragment = "");

  // These wait until the page has been told.
  void go_back();
  void resize(int width, int height);

  // The value of a JavaScript expression, as text.
  std::string evaluate(const std::string& expression);

  // What a reader sees in the elements that match, joined by '|'.
  std::string text(const std::string& selector);

  // As a mouse and a keyboard do. `key` is one character, or a name such as "Enter".
  void click(const std::string& selector);
  void hover(const std::string& selector);
  void press(const std::string& key);
  void fill(const std::string& selector, const std::string& text);
  void choose(const std::string& selector, const std::string& option);

  google::protobuf::Struct call(const std::string& method, const std::string& parameters = "{}");

  // Since the start: console messages, exceptions, dialogs, and requests for anything but the page.
  [[nodiscard]] const std::string& complaints() const { return complaints_; }

 private:
  google::protobuf::Struct receive();
  void mouse(const std::string& selector, const std::vector<std::string>& events);

  Child chromium_;
  int last_id_ = 0;
  std::string session_;
  std::string url_;
  std::string complaints_;
};

}  // namespace profpack::test
