#include "browser.h"

#include <fmt/format.h>

#include <filesystem>
#include <fstream>

#include "agent/formats/json.h"

namespace profpack::test {
namespace {

using google::protobuf::Struct;
using google::protobuf::Value;

// The protocol takes descriptors 3 and 4.
constexpr const char* kCommand = R"(
  HOME=$PWD TMPDIR=$PWD exec chromium --headless --remote-debugging-pipe --no-sandbox \
    --disable-gpu --user-data-dir=browser --no-first-run --disable-extensions \
    --disable-background-networking --disable-component-update --disable-breakpad --disable-sync \
    --no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND' --force-prefers-reduced-motion \
    --window-size=1280,1000 --no-startup-window 3<&0 4>&1 </dev/null >&2)";

std::string json_string(const std::string& text) {
  Value value;
  value.set_string_value(text);
  return to_json(value, false);
}

// A null value if there is none.
const Value& member(const Struct& object, const std::string& key) {
  const auto found = object.fields().find(key);
  return found == object.fields().end() ? Value::default_instance() : found->second;
}

const Value& member(const Struct& object, const std::string& key, const std::string& inner) {
  return member(member(object, key).struct_value(), inner);
}

}  // namespace

Browser::Browser() : chromium_({"sh", "-c", kCommand}) {
  const Struct tab = call("Target.createTarget", R"({"url":"about:blank"})");
  const Struct attached = call(
      "Target.attachToTarget",
      fmt::format(R"({{"flatten":true,"targetId":"{}"}})", member(tab, "targetId").string_value()));
  session_ = member(attached, "sessionId").string_value();
  for (const std::string domain : {"Page", "Runtime", "Log", "Network"}) call(domain + ".enable");
}

// It ends when its pipe does. If it were killed, its helpers might still be writing files.
Browser::~Browser() {
  try {
    chromium_.finish();
  } catch (const std::exception& error) {
    fmt::print(stderr, "Chromium did not end: {}\n", error.what());
  }
}

double Browser::open(const std::string& html, const std::string& fragment) {
  const std::filesystem::path file = std::filesystem::absolute(fmt::format("{}.html", last_id_));
  std::ofstream{file} << html;
  url_ = "file://" + file.string();
  call("Page.navigate", fmt::format(R"({{"url":{}}})", json_string(url_ + fragment)));
  return std::stod(evaluate(R"(new Promise((done) => {
    const drawn = () => requestAnimationFrame(() => setTimeout(() => done(performance.now())));
    if (document.readyState === 'complete') drawn(); else addEventListener('load', drawn);
  }))"));
}

void Browser::go_back() {
  evaluate("new Promise((done) => { addEventListener('popstate', done); history.back(); })");
}

void Browser::resize(int width, int height) {
  call("Emulation.setDeviceMetricsOverride",
       fmt::format(R"({{"width":{},"height":{},"deviceScaleFactor":1,"mobile":false}})", width,
                   height));
  evaluate("new Promise(requestAnimationFrame)");
}

std::string Browser::evaluate(const std::string& expression) {
  const Struct reply =
      call("Runtime.evaluate",
           fmt::format(R"({{"awaitPromise":true,"expression":{}}})",
                       json_string(fmt::format("Promise.resolve({}).then(String)", expression))));
  if (reply.fields().contains("exceptionDetails")) {
    throw std::runtime_error{expression + " failed: " + to_json(reply)};
  }
  return member(reply, "result", "value").string_value();
}

std::string Browser::text(const std::string& selector) {
  return evaluate(fmt::format(R"([...document.querySelectorAll({})]
      .filter((element) => element.checkVisibility())
      .map((element) => element.textContent).join('|'))",
                              json_string(selector)));
}

void Browser::click(const std::string& selector) {
  mouse(selector, {"mouseMoved", "mousePressed", "mouseReleased"});
}

void Browser::hover(const std::string& selector) { mouse(selector, {"mouseMoved"}); }

void Browser::mouse(const std::string& selector, const std::vector<std::string>& events) {
  // Parts of the page are laid out only once they are in sight, which can move the element.
  const std::string place = evaluate(fmt::format(R"((async (element) => {{
    const middle = () => {{
      const box = element.getBoundingClientRect();
      return `"x":${{box.x + box.width / 2}},"y":${{box.y + box.height / 2}}`;
    }};
    for (;;) {{
      element.scrollIntoView({{block: 'center'}});
      const before = middle();
      await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
      if (middle() === before) return before;
    }}
  }})(document.querySelector({})))",
                                                 json_string(selector)));
  for (const std::string& event : events) {
    call("Input.dispatchMouseEvent",
         fmt::format(R"({{"type":"{}","button":"{}","clickCount":1,{}}})", event,
                     event == "mouseMoved" ? "none" : "left", place));
  }
}

void Browser::press(const std::string& key) {
  for (const char* event : {"keyDown", "keyUp"}) {
    call("Input.dispatchKeyEvent",
         fmt::format(R"({{"type":"{}","key":{},"text":{}}})", event, json_string(key),
                     json_string(key.size() == 1 ? key : "")));
  }
}

void Browser::fill(const std::string& selector, const std::string& text) {
  click(selector);
  evaluate("document.activeElement.select()");
  call("Input.insertText", fmt::format(R"({{"text":{}}})", json_string(text)));
}

// A menu's list is a window of its own, out of the protocol's reach.
void Browser::choose(const std::string& selector, const std::string& option) {
  evaluate(fmt::format(R"(((menu) => {{
    [...menu.options].find((option) => option.text === {}).selected = true;
    menu.dispatchEvent(new Event('change', {{bubbles: true}}));
  }})(document.querySelector({})))",
                       json_string(option), json_string(selector)));
}

Struct Browser::call(const std::string& method, const std::string& parameters) {
  const std::string session = session_.empty() ? "" : fmt::format(R"(,"sessionId":"{}")", session_);
  chromium_.send(fmt::format(R"({{"id":{},"method":"{}","params":{}{}}})", ++last_id_, method,
                             parameters, session) +
                 '\0');
  Struct message = receive();
  while (member(message, "id").number_value() != last_id_) message = receive();
  if (message.fields().contains("error"))
    throw std::runtime_error{method + ": " + to_json(message)};
  return member(message, "result").struct_value();
}

Struct Browser::receive() {
  std::string json = chromium_.read_until(std::string(1, '\0'));
  json.pop_back();
  Struct message;
  parse_json(json, message);
  const std::string& event = member(message, "method").string_value();
  const std::string& url =
      member(member(message, "params").struct_value(), "request", "url").string_value();
  if (event == "Runtime.consoleAPICalled" || event == "Runtime.exceptionThrown" ||
      event == "Log.entryAdded" || event == "Page.javascriptDialogOpening" ||
      (event == "Network.requestWillBeSent" && url != url_ && !url.starts_with("data:"))) {
    complaints_ += json + "\n";
  }
  return message;
}

}  // namespace profpack::test
