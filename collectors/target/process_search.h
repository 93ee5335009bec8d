#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "collectors/base/obstacle.h"
#include "collectors/linux/process.h"

namespace profpack {

// How a user names a target. At most one of the first four is set.
struct TargetSpec {
  std::optional<std::string> pid_or_name;
  std::optional<std::string> pidfile;
  std::optional<std::string> unit;
  std::optional<std::string> cgroup;

  std::optional<uid_t> user;  // only this user's processes count

  // Set when no person checks the result. Anyone can give their process or unit any name, so
  // without `user`, only those of root, system accounts and profpack's own user match.
  bool is_service = false;

  [[nodiscard]] bool is_given() const { return pid_or_name || pidfile || unit || cgroup; }
  [[nodiscard]] bool is_pid() const {
    return pid_or_name && pid_or_name->find_first_not_of("0123456789") == std::string::npos;
  }
};

struct Selection {
  std::shared_ptr<const Process> root;
  std::string cgroup;  // if not empty, all processes in it belong to the target too
};

// The process exists, but `visible` ruled it out.
class Forbidden : public Unavailable {
 public:
  using Unavailable::Unavailable;
};

// The only match might be the service, but might as well be another user's imitation of it.
class PassedOver : public Unavailable {
 public:
  using Unavailable::Unavailable;
};

// A name is that of the process, of its program or of its first argument; if all that match form
// one tree, it means the root. Of a unit or a cgroup, the root is the oldest process.
// Throws Unavailable, with the cause, unless that is a live process which this user may inspect.
Selection find_target(const TargetSpec& spec, const ProcessFilter& visible = {});

// The same, but it waits briefly for a target that may have only just been started.
Selection await_target(const TargetSpec& spec);

// Its full name, and that of the unit which it may be an alias of.
std::set<std::string> names_of_unit(const std::string& unit);

// Throws Unavailable.
pid_t read_pidfile(const std::string& path);

bool is_in_cgroup(const Process& process, std::string_view cgroup);

}  // namespace profpack
