// The open captioners. A gla_captioner* is a number that is never used twice, not an address, so a
// call that races with gla_close gets GLA_CLOSED instead of freed memory.
#pragma once

#include <memory>

#include "gla.h"

namespace gla::capi {

class Captioner;

gla_captioner* add_handle(std::shared_ptr<Captioner> captioner);

// Null unless the handle is open in this process.
std::shared_ptr<Captioner> find_handle(const gla_captioner* handle);

// Returns only when the captioner is closed, whichever thread began that.
void close_handle(const gla_captioner* handle);

}  // namespace gla::capi
