// Whole searches over a packed model. Both calls may run on many threads at once.
#pragma once

#include "packed_model.h"

namespace gla::cpu {

void beam_search(const PackedModel& model, const Photos& photos, const SearchOptions& options,
                 int threads, const Beams& beams);

// Runs the search's own step on given words. A photo whose features are not finite gets NaN.
void teacher_force(const PackedModel& model, const Photos& photos, const Forcing& forcing,
                   int threads);

}  // namespace gla::cpu
