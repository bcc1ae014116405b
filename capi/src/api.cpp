// The functions of gla.h, past which no exception goes.
#pragma GCC visibility push(default)
#include "gla.h"
#pragma GCC visibility pop

#include <pthread.h>

#include <algorithm>

#include "handles.h"
#include "inputs.h"
#include "runtime/captioner.h"

using namespace gla::capi;

struct gla_error {
  Failure failure;
};

struct gla_results {
  Results items;
};

namespace {

// Stands for the error that there was no memory to make. It is never read, and never freed.
alignas(gla_error) char no_memory;

bool is_allocated(const gla_error* error) {
  return error && static_cast<const void*>(error) != &no_memory;
}

gla_status report(gla_error** error) noexcept {
  try {
    const Failure failure = current_failure();
    if (error) *error = new gla_error{failure};
    return failure.status();
  } catch (...) {
    if (error) *error = reinterpret_cast<gla_error*>(&no_memory);
    return GLA_OUT_OF_MEMORY;
  }
}

template <typename Call>
gla_status guarded(gla_error** error, Call call) noexcept {
  // Cancelling a thread unwinds it, and an unwind that is caught here would abort.
  int cancel_state;
  pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
  gla_status status = GLA_OK;
  if (error) *error = nullptr;
  try {
    call();
  } catch (...) {
    status = report(error);
  }
  pthread_setcancelstate(cancel_state, &cancel_state);
  return status;
}

void require(const void* argument, const char* name) {
  if (!argument) throw Failure(GLA_INVALID_ARGUMENT, std::string(name) + " is NULL");
}

std::shared_ptr<Captioner> require_open(const gla_captioner* captioner) {
  require(captioner, "captioner");
  std::shared_ptr<Captioner> open = find_handle(captioner);
  if (!open) throw_closed();
  return open;
}

}  // namespace

const char* gla_error_message(const gla_error* error) {
  return is_allocated(error) ? error->failure.what() : error ? "out of memory" : "";
}

void gla_error_free(gla_error* error) {
  if (is_allocated(error)) delete error;
}

const char* gla_status_name(gla_status status) {
#define GLA_NAMED(name) \
  case name:            \
    return #name
  switch (status) {
    GLA_NAMED(GLA_OK);
    GLA_NAMED(GLA_INVALID_ARGUMENT);
    GLA_NAMED(GLA_BAD_BUNDLE);
    GLA_NAMED(GLA_BAD_PHOTO);
    GLA_NAMED(GLA_PHOTO_TOO_LARGE);
    GLA_NAMED(GLA_UNSUPPORTED_PHOTO);
    GLA_NAMED(GLA_UNAVAILABLE);
    GLA_NAMED(GLA_BUSY);
    GLA_NAMED(GLA_DEADLINE_EXCEEDED);
    GLA_NAMED(GLA_CLOSED);
    GLA_NAMED(GLA_OUT_OF_MEMORY);
    GLA_NAMED(GLA_NOT_FINITE);
    GLA_NAMED(GLA_RUNTIME_ERROR);
  }
#undef GLA_NAMED
  return "GLA_UNKNOWN_STATUS";
}

const char* gla_version(void) { return GLA_VERSION; }

gla_status gla_options_init(gla_options* options, size_t struct_size) {
  return guarded(nullptr, [&] { write_defaults(options, struct_size); });
}

gla_status gla_call_options_init(gla_call_options* options, size_t struct_size) {
  return guarded(nullptr, [&] { write_defaults(options, struct_size); });
}

gla_status gla_call_options_clear(gla_call_options* options, size_t struct_size) {
  return guarded(nullptr, [&] { write_unset(options, struct_size); });
}

gla_status gla_open(const char* bundle, const gla_options* options, gla_captioner** captioner,
                    gla_error** error) {
  return guarded(error, [&] {
    require(captioner, "captioner");
    *captioner = nullptr;
    require(bundle, "bundle");
    *captioner = add_handle(std::make_shared<Captioner>(bundle, read_settings(options)));
  });
}

void gla_close(gla_captioner* captioner) {
  guarded(nullptr, [&] { close_handle(captioner); });
}

const gla_info* gla_get_info(const gla_captioner* captioner) {
  const gla_info* info = nullptr;
  guarded(nullptr, [&] {
    if (const auto open = find_handle(captioner)) info = open->info();
  });
  return info;
}

gla_status gla_caption_photos(gla_captioner* captioner, const gla_photo* photos, size_t count,
                              const gla_call_options* options, gla_results** results,
                              gla_error** error) {
  return guarded(error, [&] {
    require(results, "results");
    *results = nullptr;
    const auto open = require_open(captioner);
    const CallSettings settings = open->read_call_settings(options);
    *results = new gla_results{open->caption(read_photos(photos, count), settings)};
  });
}

gla_status gla_preprocess(const gla_captioner* captioner, const gla_photo* photo, uint8_t* rgb,
                          size_t size, gla_error** error) {
  return guarded(error, [&] {
    require(photo, "photo");
    require(rgb, "rgb");
    const int side = require_open(captioner)->info()->image_size;
    const int64_t bytes = int64_t{3} * side * side;
    require_range("size", size, bytes, bytes);
    std::copy_n(load_photo(read_photos(photo, 1)[0], side).square.begin(), size, rgb);
  });
}

size_t gla_results_count(const gla_results* results) { return results ? results->items.size() : 0; }

const gla_result* gla_results_get(const gla_results* results, size_t index) {
  return index < gla_results_count(results) ? results->items[index]->view() : nullptr;
}

void gla_results_free(gla_results* results) { delete results; }
