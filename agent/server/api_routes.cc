// /v1: the routes of profpack's own client.
#include <fmt/format.h>

#include <set>

#include "agent/bundle/bundle.h"
#include "agent/formats/json.h"
#include "agent/server/api_parameters.h"
#include "agent/server/routes.h"
#include "collectors/base/obstacle.h"
#include "collectors/base/text.h"
#include "proto/api.pb.h"

namespace profpack {
namespace {

// Fills options from a query, and refuses a parameter that none of them took.
class ParameterReader {
 public:
  explicit ParameterReader(const Call& call) : query_(call.query) {
    if (!call.request.body.empty()) {
      throw BadInput{"parameters go in the URL's query, not in the body"};
    }
  }

  template <typename Options>
  Options read() {
    Options options;
    for_each_parameter(options, [this](const char* name, auto& value) { this->read(name, value); });
    return options;
  }

  TargetSpec read_target() {
    auto target = read<TargetSpec>();
    if (query_.all("target").size() + query_.all("unit").size() + query_.all("cgroup").size() > 1) {
      throw BadInput{"give only one of target, unit and cgroup"};
    }
    return target;
  }

  void read(const char* name, std::optional<std::string>& value) {
    value = query_.last(*known_.insert(name).first);
  }
  void read(const char* name, std::vector<std::string>& values) {
    values = query_.all(*known_.insert(name).first);
  }
  void read(const char* name, std::optional<uid_t>& user) {
    const auto text = query_.last(*known_.insert(name).first);
    user = parse_number<uid_t>(text.value_or(""));
    if (text && !user) throw BadInput{fmt::format("{}: '{}' is not a user's number", name, *text)};
  }
  void read(const char* name, bool& flag) {
    const std::string text = query_.last(*known_.insert(name).first).value_or("0");
    flag = text.empty() || text == "1" || text == "true";
    if (!flag && text != "0" && text != "false") {
      throw BadInput{fmt::format("{}: '{}' is neither true nor false", name, text)};
    }
  }

  void refuse_the_rest() const {
    for (const auto& field : query_.fields()) {
      if (known_.contains(field.first)) continue;
      throw BadInput{
          fmt::format("unknown parameter '{}'; choose from {}", field.first, join(known_, ", "))};
    }
  }

 private:
  const Query& query_;
  std::set<std::string> known_;
};

}  // namespace

HttpResponse api_capture(const Call& call) {
  ParameterReader reader{call};
  const TargetSpec target = reader.read_target();
  const auto options = reader.read<RequestOptions>();
  std::optional<std::string> id;
  std::optional<std::string> format;
  reader.read("id", id);
  reader.read("format", format);
  reader.refuse_the_rest();
  return call.bundle(target, make_request(options), id.value_or(""));
}

HttpResponse api_cancel(const Call& call) {
  if (!call.agent.slots.cancel(call.request.caller, std::string{call.rest})) {
    throw HttpError{404, "you have no running capture with this id"};
  }
  return HttpResponse::json("{}\n");
}

HttpResponse api_rates(const Call& call) {
  ParameterReader reader{call};
  const TargetSpec target = reader.read_target();
  const auto change = reader.read<RateOptions>();
  bool no_children = false;
  reader.read("no_children", no_children);
  reader.refuse_the_rest();
  if (change.changes_any() && call.request.method != "POST") {
    throw BadInput{"changing rates needs POST"};
  }
  if (change.changes_any() && !call.request.caller.user && !call.agent.token) {
    throw HttpError{403,
                    "changing rates over TCP needs an agent with --token-file; or use its socket"};
  }
  std::ignore = change.applied_to({});

  const CaptureSlots::Slot slot{call.agent.slots, call.request.caller, "", call.stop};
  const auto session = call.agent.targets.open(call.request.caller, target, !no_children);
  return HttpResponse::json(to_json(change_rates(session->tree(), change)));
}

HttpResponse api_status(const Call& call) {
  api::Status status;
  status.set_version(std::string{profpack_version()});
  status.set_pid(getpid());
  status.set_uptime_seconds(static_cast<std::uint32_t>((Clock::now() - call.agent.start) / 1s));
  status.set_active_captures(static_cast<std::uint32_t>(call.agent.slots.in_use()));
  if (call.agent.targets.has_served_target()) {
    api::Status::Target& target = *status.mutable_target();
    try {
      const auto root = call.agent.targets.served().root;
      target.set_pid(root->pid());
      target.set_name(printable(root->thread_stat(root->pid()).value_or(TaskStat{}).name));
    } catch (const HttpError& error) {
      target.set_problem(printable(error.what()));
    }
  }
  return HttpResponse::json(to_json(status));
}

}  // namespace profpack
