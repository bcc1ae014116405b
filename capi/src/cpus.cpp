#include "cpus.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <fstream>

namespace gla::capi {
namespace {

long quota_in(const std::string& folder, bool is_v2) {
  long quota = 0, period = 0;  // no limit is "max" or -1
  if (is_v2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : LONG_MAX;
}

}  // namespace

int cpu_quota(const std::string& root) {
  long smallest = INT_MAX;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool is_v2 = controllers.empty();
    if (!is_v2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string mount = root + (is_v2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu");
    // A container may see only the end of its path.
    while (!path.empty() && access((mount + path).c_str(), F_OK) != 0) {
      path.erase(0, path.find('/', 1));
    }
    for (size_t end = 0; end != std::string::npos; end = path.find('/', end + 1)) {
      smallest = std::min(smallest, quota_in(mount + path.substr(0, end), is_v2));
    }
    smallest = std::min(smallest, quota_in(mount + path, is_v2));
  }
  return static_cast<int>(smallest);
}

int allowed_cpus() {
  cpu_set_t set;
  const long count =
      sched_getaffinity(0, sizeof set, &set) ? sysconf(_SC_NPROCESSORS_ONLN) : CPU_COUNT(&set);
  return static_cast<int>(std::clamp<long>(count, 1, cpu_quota()));
}

}  // namespace gla::capi
