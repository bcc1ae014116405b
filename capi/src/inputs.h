// A caller's photos to jobs.
#pragma once

#include "runtime/job.h"

namespace gla::capi {

// Throws the status of a photo that cannot be read.
Photo load_photo(const gla_photo& photo, int image_size);

// Decodes and resizes on up to `threads` threads, the caller's among them. The job of a photo that
// cannot be read already has its result. Throws GLA_DEADLINE_EXCEEDED between photos.
Jobs make_jobs(const gla_photo* photos, size_t count, const CallSettings& settings, int image_size,
               int threads);

}  // namespace gla::capi
