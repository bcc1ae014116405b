// How many threads to use, by the rules of gla/core/cpus.py.
#pragma once

#include <string>

namespace gla::capi {

// The process's affinity, capped by its quota.
int allowed_cpus();

// The smallest quota on the process's cgroup path, in whole CPUs, or INT_MAX if there is none.
int cpu_quota(const std::string& root = "/");

}  // namespace gla::capi
