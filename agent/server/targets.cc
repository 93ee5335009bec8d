#include "agent/server/targets.h"

#include "agent/server/access.h"

namespace profpack {
namespace {

constexpr const char* kOnlyTarget = "over TCP, this agent serves only its own target";

constexpr std::size_t kMostEndedMembers = 256;  // in a session that new requests join

}  // namespace

Selection Targets::served() {
  if (!has_served_target()) {
    throw HttpError{
        404,
        "this agent has no target of its own; ask for /pid/PID/debug/pprof/, or name a target"};
  }
  try {
    return followed_.find();
  } catch (const NotRunning& error) {
    throw HttpError{503, error.what()};
  }
}

std::shared_ptr<Session> Targets::open(const Caller& caller, const TargetSpec& spec,
                                       bool with_children) {
  Selection ours;
  try {
    ours = served();
  } catch (const HttpError&) {
    if (!spec.is_given()) throw;
  }
  const auto is_ours = [&](const Process& process) {
    return ours.root && process.pid() == ours.root->pid();
  };

  if (spec.is_given()) {
    const ProcessFilter is_own = own_processes_of(caller);
    try {
      Selection asked = find_target(
          spec, [&](const Process& process) { return is_ours(process) || is_own(process); });
      if (!is_ours(*asked.root)) {
        const Key key{asked.root->pid(), asked.cgroup, with_children, caller};
        return join(key, std::move(asked), is_own);
      }
    } catch (const Forbidden& error) {
      throw HttpError{403, caller.user ? error.what() : kOnlyTarget};
    } catch (const Unavailable& error) {
      throw caller.user ? HttpError{404, error.what()} : HttpError{403, kOnlyTarget};
    }
  }
  if (caller.user == 0 && !followed_.tree_options().admits(*ours.root)) {
    const Key own{ours.root->pid(), ours.cgroup, with_children, caller};
    return join(own, std::move(ours), {});
  }
  return join_served(std::move(ours), with_children, caller.user == 0);
}

std::shared_ptr<Session> Targets::open_served() { return join_served(served(), true, true); }

std::shared_ptr<Session> Targets::renew_served() {
  Selection ours = served();
  {
    const std::scoped_lock lock{mutex_};
    std::erase_if(sessions_, [](const auto& entry) { return !entry.first.owner; });
  }
  return join_served(std::move(ours), true, true);
}

ProcessFilter Targets::open_to_all(const Process& root) {
  return followed_.user() == 0 ? own_programs_of(root) : ProcessFilter{};
}

std::shared_ptr<Session> Targets::join_served(Selection ours, bool with_children, bool is_whole) {
  ProcessTree::Options options = followed_.tree_options();
  is_whole = is_whole || followed_.user() != 0;  // only root's rights cover other users
  if (!is_whole) options.admits = own_programs_of(*ours.root);
  const Key key{
      ours.root->pid(), ours.cgroup, with_children && options.with_children, {}, is_whole};
  return join(key, std::move(ours), std::move(options.admits));
}

std::shared_ptr<Session> Targets::join(const Key& key, Selection selection, ProcessFilter admits) {
  auto fresh = std::make_shared<Session>(
      std::move(selection),
      ProcessTree::Options{.with_children = key.with_children, .admits = std::move(admits)});
  if (!fresh->tree().root().is_still_admitted()) throw Forbidden{gained_privileges()};

  const std::scoped_lock lock{mutex_};
  std::erase_if(sessions_, [](const auto& entry) { return entry.second.session.expired(); });
  Shared& shared = sessions_[key];
  if (auto session = shared.session.lock()) {
    ProcessTree& tree = session->tree();
    const auto root = tree.root().process();
    if (root && !root->has_ended() && Clock::now() - shared.opened < kLongestJoin &&
        tree.members().size() < tree.live_members().size() + kMostEndedMembers) {
      return session;
    }
  }
  shared = {fresh, Clock::now()};
  return fresh;
}

}  // namespace profpack
