// What a process's descriptors are, and what waits in its sockets.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "agent/findings/live_findings.h"
#include "collectors/base/text.h"
#include "collectors/base/units.h"

namespace profpack {
namespace {

constexpr std::size_t kMostShown = 3;
constexpr std::size_t kMostListed = 20;
constexpr std::uint64_t kManyUnclosed = 100;

using Descriptors = std::vector<const Descriptor*>;

struct Group {
  std::string key;
  Descriptors members;
};

// The largest first. Those with an empty key are left out.
std::vector<Group> grouped(const Descriptors& all, const auto& key_of) {
  std::map<std::string, Descriptors> by_key;
  for (const Descriptor* each : all) by_key[std::invoke(key_of, *each)].push_back(each);
  by_key.erase("");
  std::vector<Group> groups;
  groups.reserve(by_key.size());
  for (auto& [key, members] : by_key) groups.push_back({key, std::move(members)});
  std::ranges::stable_sort(groups, std::greater{},
                           [](const Group& group) { return group.members.size(); });
  return groups;
}

Descriptors those_that(const DescriptorSurvey& survey, const auto& holds) {
  Descriptors found;
  for (const Descriptor& each : survey.examined) {
    if (holds(each)) found.push_back(&each);
  }
  return found;
}

Descriptors all_in(const DescriptorSurvey& survey) {
  return those_that(survey, [](const Descriptor&) { return true; });
}

// "sockets (TCP CLOSE_WAIT)", "read-only files"
std::string class_of(const Descriptor& descriptor) {
  if (descriptor.kind == "socket") {
    return descriptor.state.empty() ? "sockets" : fmt::format("sockets ({})", descriptor.state);
  }
  const bool is_noun = descriptor.kind.ends_with("file") || descriptor.kind == "pipe";
  return joined({descriptor.state, descriptor.kind + (is_noun ? "s" : " descriptors")}, " ");
}

std::string folder_of(const Descriptor& descriptor) {
  const std::string& name = descriptor.name;
  return name.starts_with('/') ? name.substr(0, name.rfind('/') + 1) + "*" : name;
}

std::string count_text(const DescriptorSurvey& survey, const Descriptors& some) {
  return fmt::format("{}{}", survey.is_estimate() ? "about " : "", survey.scaled(some.size()));
}

// Files that leak often differ only in their last name, and then their folder says more.
std::vector<Group> by_name(const Descriptors& some) {
  std::vector<Group> groups = grouped(some, &Descriptor::name);
  const bool is_scattered =
      groups.size() > kMostShown && groups[0].members.size() * 4 < some.size();
  return is_scattered ? grouped(some, folder_of) : groups;
}

std::string counts_text(const DescriptorSurvey& survey, const std::vector<Group>& groups,
                        std::size_t most) {
  std::vector<std::string> parts;
  for (const Group& group : groups | std::views::take(most)) {
    parts.push_back(fmt::format("{} {}", group.key, survey.scaled(group.members.size())));
  }
  return joined(parts);
}

// "340 sockets (TCP CLOSE_WAIT), 338 of them with 10.0.0.5:5432"
std::string group_text(const DescriptorSurvey& survey, const Descriptors& some) {
  std::string text = fmt::format("{} {}", count_text(survey, some), class_of(*some.front()));
  const std::vector<Group> names = by_name(some);
  if (names.empty()) return text;
  return fmt::format("{}, {} of them {} {}", text, count_text(survey, names[0].members),
                     some.front()->kind == "socket" ? "with" : "on", names[0].key);
}

void show_names(const DescriptorSurvey& survey, const Descriptors& some,
                manifest::Finding& finding) {
  const std::vector<Group> names = by_name(some);
  if (names.size() < 2) return;
  add_evidence(finding, fmt::format("the commonest {}: {}",
                                    some.front()->kind == "socket" ? "peers" : "paths",
                                    counts_text(survey, names, kMostShown)));
}

// "fd 5 (TCP LISTEN): 9 connections not yet accepted, with a backlog of 8 (full)"
std::string queue_text(const Descriptor& socket) {
  const SocketQueues queues = socket.queues.value_or(SocketQueues{});
  const auto bytes = [](const SocketQueues::Queue& queue, std::string_view what) {
    if (queue.length == 0) return std::string{};
    return fmt::format("{} {}{}", about_size(queue.length), what, queue.is_full ? " (full)" : "");
  };
  const std::string lengths =
      queues.backlog
          ? fmt::format("{} not yet accepted, with a backlog of {}{}",
                        counted(queues.incoming.length, "connection"), *queues.backlog,
                        queues.incoming.is_full ? " (full)" : "")
          : joined({bytes(queues.incoming, "unread"), bytes(queues.outgoing, "not yet delivered")});
  return fmt::format("fd {} ({}): {}", socket.number, joined({socket.state, socket.name}), lengths);
}

bool is_listener(const Descriptor& each) { return each.queues && each.queues->backlog; }

bool has_full_buffer(const Descriptor& each) {
  return each.queues && !is_listener(each) &&
         (each.queues->incoming.is_full || each.queues->outgoing.is_full);
}

void check_listeners(const RuleContext& context) {
  struct Listener {
    std::uint32_t backlog = 0;
    std::size_t holders = 0;
    const ProcessFacts* youngest = nullptr;
  };
  // A server's workers share its listeners, and it is they who accept, not their older master.
  std::map<std::string, Listener> full;
  for (const ProcessFacts& process : context.seen.processes) {
    for (const Descriptor* socket : those_that(process.descriptor_survey, is_listener)) {
      const SocketQueues queues = socket->queues.value_or(SocketQueues{});
      if (!queues.incoming.is_full) continue;
      Listener& listener = full[queue_text(*socket)];
      listener.backlog = queues.backlog.value_or(0);
      if (listener.holders++ == 0 || process.started >= listener.youngest->started) {
        listener.youngest = &process;
      }
    }
  }
  for (const auto& [text, listener] : full) {
    // A client or two, about to be accepted, fill so short a queue.
    const bool is_short = listener.backlog <= 1;
    manifest::Finding& finding = context.report(
        "listen_backlog", is_short ? Severity::kInfo : Severity::kWarning, listener.youngest->label,
        (is_short ? "a very short listen backlog was full at one look: "
                  : "listen backlog full, so new clients wait or are refused: ") +
            text);
    if (listener.holders > 1) {
      add_evidence(finding, fmt::format("{} processes share it, and this is the youngest",
                                        listener.holders));
    }
    show_threads(context, listener.youngest->label, finding);
  }
}

// Any bulk transfer fills a buffer, so this is no alarm.
void check_buffers(const RuleContext& context, const ProcessFacts& process) {
  const Descriptors full = those_that(process.descriptor_survey, has_full_buffer);
  if (full.empty()) return;
  manifest::Finding& finding =
      context.report("full_queues", Severity::kInfo, process.label,
                     fmt::format("full queues on {}{}{}",
                                 counted(process.descriptor_survey.scaled(full.size()), "socket"),
                                 full.size() > 1 ? ", such as " : ": ", queue_text(*full.front())));
  for (const Descriptor* socket : full | std::views::drop(1) | std::views::take(kMostShown)) {
    add_evidence(finding, queue_text(*socket));
  }
}

// A pool holds some of these until it next uses them, so this is no alarm either.
void check_unclosed(const RuleContext& context, const ProcessFacts& process) {
  const DescriptorSurvey& survey = process.descriptor_survey;
  const Descriptors unclosed =
      those_that(survey, [](const Descriptor& each) { return each.state == "TCP CLOSE_WAIT"; });
  if (survey.scaled(unclosed.size()) < kManyUnclosed) return;
  show_names(survey, unclosed,
             context.report("unclosed_sockets", Severity::kInfo, process.label,
                            "closed by the peer, but not here: " + group_text(survey, unclosed)));
}

}  // namespace

void show_descriptors(const RuleContext& context, const ProcessLabel& process,
                      manifest::Finding& finding) {
  for (const ProcessFacts& facts : context.seen.processes) {
    const DescriptorSurvey& survey = facts.descriptor_survey;
    if (facts.label.pid != process.pid || survey.examined.empty()) continue;
    const Descriptors all = all_in(survey);
    const Descriptors commonest = grouped(all, class_of).front().members;
    finding.set_text(printable(finding.text() + "; it has " + group_text(survey, commonest)));
    add_evidence(finding,
                 fmt::format("by kind{}: {}", survey.is_estimate() ? ", about" : "",
                             counts_text(survey, grouped(all, &Descriptor::kind), kMostListed)));
    show_names(survey, commonest, finding);
  }
}

void find_socket_trouble(const RuleContext& context) {
  check_listeners(context);
  for (const ProcessFacts& process : context.seen.processes) {
    check_buffers(context, process);
    check_unclosed(context, process);
  }
}

std::string descriptor_table(const DescriptorSurvey& survey) {
  std::string text;
  const auto add = [&](std::string_view indent, const Group& group) {
    text += fmt::format("{:<23} {}\n", printable(std::string{indent} + group.key),
                        count_text(survey, group.members));
  };
  for (const Group& kind : grouped(all_in(survey), &Descriptor::kind)) {
    add("  ", kind);
    for (const Group& state : grouped(kind.members, &Descriptor::state)) {
      add("    ", state);
      const std::vector<Group> names = by_name(state.members);
      for (const Group& name : names | std::views::take(kMostShown)) add("      ", name);
    }
  }
  for (const Descriptors& sockets :
       {those_that(survey, is_listener), those_that(survey, has_full_buffer)}) {
    for (const Descriptor* socket : sockets | std::views::take(kMostListed)) {
      text += printable(queue_text(*socket)) + "\n";
    }
  }
  return text;
}

}  // namespace profpack
