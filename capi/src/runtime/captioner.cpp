#include "runtime/captioner.h"

#include <malloc.h>

#include "inputs.h"

namespace gla::capi {

Captioner::Captioner(const std::string& folder, const Settings& settings)
    : settings_(settings),
      bundle_(open_bundle(folder)),
      search_reader_(bundle_),
      pipeline_(std::in_place, bundle_, settings_),
      encoder_name_(pipeline_->encoder_name()),
      decoder_name_(pipeline_->decoder_name()),
      info_{sizeof info_,
            encoder_name_.c_str(),
            decoder_name_.c_str(),
            bundle_.manifest.precision.c_str(),
            onnxruntime().version.c_str(),
            bundle_.manifest.image_size,
            settings.threads,
            settings.batch_size,
            settings.queue_size,
            bundle_.manifest.untrained,
            can_decode_photos(),
            bundle_.manifest.confidence.has_value(),
            pipeline_->uses_tf32()},
      batcher_(
          settings, [this](Batch& batch) { pipeline_->encode(batch); },
          [this](Batch& batch) { pipeline_->search(batch); }) {
  settings.log.write(GLA_LOG_INFO, "encoder " + encoder_name_ + ", decoder " + decoder_name_ +
                                       ", in " + bundle_.manifest.precision);
  if (bundle_.manifest.untrained) {
    settings.log.write(GLA_LOG_WARNING,
                       folder + " is untrained: its weights are random, so captions mean nothing");
  }
}

// Two of its batches are with the batcher while the loader decodes a third.
Results Captioner::caption(const std::vector<gla_photo>& photos, const CallSettings& settings) {
  Batcher::Call call(batcher_, photos.size());
  PhotoLoader loader(photos, settings, settings_, info_.image_size);
  Results results(photos.size());
  std::deque<std::pair<size_t, std::shared_ptr<Job>>> running;  // with each one's place
  for (size_t next = 0; next < photos.size() || !running.empty();) {
    const size_t count = std::min<size_t>(photos.size() - next, settings_.batch_size);
    if (count && count <= call.room()) {
      Jobs readable;
      for (auto& job : loader.take(count)) {
        if (job->result) {
          results[next++] = std::move(job->result);
        } else {
          running.emplace_back(next++, job);
          readable.push_back(std::move(job));
        }
      }
      call.submit(readable);
    } else {
      call.finish_one();
      const auto& [place, job] = running.front();
      if (!(results[place] = std::move(job->result))) throw std::bad_alloc();
      running.pop_front();
    }
  }
  return results;
}

void Captioner::close() {
  const std::lock_guard lock(closing_);
  batcher_.close();
  pipeline_.reset();
#ifdef __GLIBC__
  malloc_trim(0);  // or the freed weights stay in the process's heap
#endif
}

}  // namespace gla::capi
