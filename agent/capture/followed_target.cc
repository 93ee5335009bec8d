#include "agent/capture/followed_target.h"

#include <fmt/format.h>

namespace profpack {
namespace {

std::uint64_t ticks_since_boot() {
  timespec now{};
  clock_gettime(CLOCK_BOOTTIME, &now);
  return (now.tv_sec * 1s + now.tv_nsec * 1ns) * sysconf(_SC_CLK_TCK) / 1s;
}

ProcessFilter within_rights_of(const Credentials& first) {
  return [first](const Process& process) {
    if (first.user == 0) return true;
    if (is_within(process, first.user, first.capabilities, first.is_dumpable)) return true;
    // If the target itself was a setuid program, its successors may be setuid too.
    const auto has = first.has_one_user ? std::nullopt : process.credentials();
    return has && has->user == first.user && (has->capabilities & ~first.capabilities) == 0;
  };
}

}  // namespace

bool is_within(const Process& process, uid_t user, std::uint64_t capabilities,
               bool must_be_dumpable) {
  const auto has = process.credentials();
  return has && has->user == user && has->has_one_user &&
         (has->capabilities & ~capabilities) == 0 && (has->is_dumpable || !must_be_dumpable);
}

FollowedTarget::FollowedTarget(TargetSpec spec, bool with_children, std::optional<uid_t> user)
    : spec_(std::move(spec)), with_children_(with_children), followed_{.user = user} {
  spec_.is_service = true;
  if (spec_.is_pid()) follow();
}

Selection FollowedTarget::search(const Followed& known) const {
  TargetSpec spec = spec_;
  spec.user = known.user;
  const auto among = [&](pid_t unwanted) {
    return find_target(spec, [&](const Process& process) {
      return process.pid() != unwanted && (!known.admits || known.admits(process));
    });
  };
  const auto& root = known.selection.root;
  const bool is_alive = root && !root->has_ended();
  if (root && spec_.is_pid() && !is_alive) {
    throw Unavailable{fmt::format("pid {} has exited", root->pid()),
                      "serve the target by name, --pidfile or --unit to follow its restarts"};
  }
  if (is_alive && !spec_.pidfile && !known.is_survivor) return known.selection;
  try {
    return among(is_alive && !spec_.pidfile ? root->pid() : 0);
  } catch (const Unavailable&) {
    if (is_alive) return known.selection;
    throw;
  }
}

Selection FollowedTarget::follow() {
  std::unique_lock lock{mutex_};
  const Followed known = followed_;
  lock.unlock();
  Selection found = search(known);
  const auto rights = found.root->credentials();
  const auto stat = found.root->thread_stat(found.root->pid());
  const std::uint64_t now = ticks_since_boot();

  lock.lock();
  if (!rights || !stat || (!known.user && followed_.user && followed_.user != rights->user)) {
    throw Unavailable{"the process changed while it was being found", "ask again"};
  }
  // A daemon that was first seen as root is pinned to the user that it then becomes.
  if (!followed_.admits || (followed_.user == 0 && rights->user != 0)) {
    followed_.user = rights->user;
    followed_.admits = within_rights_of(*rights);
  }
  const auto& before = followed_.selection.root;
  if (before && before->pid() != found.root->pid()) {
    followed_.is_survivor = stat->start_ticks < followed_.seen_at_ticks;
  }
  if (!followed_.is_survivor) followed_.seen_at_ticks = now;
  return followed_.selection = std::move(found);
}

std::optional<uid_t> FollowedTarget::user() {
  const std::scoped_lock lock{mutex_};
  return followed_.user;
}

ProcessTree::Options FollowedTarget::tree_options() {
  const std::scoped_lock lock{mutex_};
  return {.with_children = with_children_, .admits = followed_.admits};
}

Selection FollowedTarget::find() try { return follow(); } catch (const Unavailable& error) {
  throw NotRunning{error.what(), !spec_.user && dynamic_cast<const PassedOver*>(&error) != nullptr};
}

std::shared_ptr<Session> FollowedTarget::open_session() {
  Selection found = find();
  return std::make_shared<Session>(std::move(found), tree_options());
}

}  // namespace profpack
