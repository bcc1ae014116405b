#include "handles.h"

#include <pthread.h>

#include <map>
#include <mutex>

#include "runtime/captioner.h"

namespace gla::capi {
namespace {

struct Entry {
  std::shared_ptr<Captioner> captioner;
  bool is_closing = false;
};

struct Handles {
  std::mutex mutex;
  std::map<uintptr_t, Entry> open;
  // Aligned, and clear of the lowest addresses, which Go refuses in a pointer.
  uintptr_t next = 0x10000;
  // Lower handles are a parent process's. Their threads are gone, so they cannot even be freed.
  uintptr_t first_own = 0;
};

// Never destroyed, since calls may be in flight while the process exits.
Handles& handles() {
  static Handles* const all = [] {
    pthread_atfork([] { handles().mutex.lock(); }, [] { handles().mutex.unlock(); },
                   [] {
                     handles().first_own = handles().next;
                     handles().mutex.unlock();
                   });
    return new Handles;
  }();
  return *all;
}

std::shared_ptr<Captioner> look_up(const gla_captioner* handle, bool to_close) {
  Handles& all = handles();
  const std::lock_guard lock(all.mutex);
  const auto found = all.open.find(reinterpret_cast<uintptr_t>(handle));
  if (found == all.open.end() || found->first < all.first_own) return nullptr;
  Entry& entry = found->second;
  if (entry.is_closing && !to_close) return nullptr;
  entry.is_closing = to_close;
  return entry.captioner;
}

}  // namespace

gla_captioner* add_handle(std::shared_ptr<Captioner> captioner) {
  Handles& all = handles();
  const std::lock_guard lock(all.mutex);
  const uintptr_t handle = all.next;
  all.next += 16;
  all.open.emplace(handle, Entry{std::move(captioner)});
  return reinterpret_cast<gla_captioner*>(handle);
}

std::shared_ptr<Captioner> find_handle(const gla_captioner* handle) {
  return look_up(handle, false);
}

void close_handle(const gla_captioner* handle) {
  const std::shared_ptr<Captioner> captioner = look_up(handle, true);
  if (!captioner) return;
  captioner->close();
  const std::lock_guard lock(handles().mutex);
  handles().open.erase(reinterpret_cast<uintptr_t>(handle));
}

}  // namespace gla::capi
