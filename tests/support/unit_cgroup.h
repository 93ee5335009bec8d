#pragma once

#include "testing.h"

namespace profpack::test {

// A unit's cgroup, in a hierarchy of the test's own with no controller. Each command is a pid to
// move into it. The kernel drops a hierarchy only if no dying cgroup is in it at the unmount.
inline Arguments unit_cgroup(const std::string& unit) {
  return {"unshare", "--mount", "sh", "-ec", R"(
      mount_own() { mount -t cgroup -o none,name=$0 none cg; }
      mkdir cg; mount_own; mkdir cg/$0.service; echo ready
      while read pid; do echo $pid >cg/$0.service/cgroup.procs; echo ready; done
      rmdir cg/$0.service; umount cg
      while sleep 0.1; grep -q ":name=$0:" /proc/self/cgroup; do mount_own; umount cg; done)", unit};
}

}  // namespace profpack::test
