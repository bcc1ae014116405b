#include "options.h"

#include <algorithm>
#include <cstring>

#include "cpus.h"
#include "failure.h"
#include "struct_layout.h"

namespace gla::capi {
namespace {

constexpr int kCpuBatch = 4, kGpuBatch = 32, kQueuedBatches = 16;
constexpr size_t kMostPhotos = size_t{1} << 20;

constexpr Layout<gla_options> kOptions = {"gla_options",
                                          offsetof(gla_options, reserved) + sizeof(int32_t), [] {
                                            gla_options defaults{};
                                            defaults.log_level = GLA_LOG_INFO;
                                            return defaults;
                                          }()};
constexpr Layout<gla_photo> kPhoto = {
    "gla_photo", offsetof(gla_photo, stride) + sizeof(int32_t), {}};

}  // namespace

void Log::write(gla_log_level level, const std::string& message) const noexcept {
  try {
    if (wants(level)) callback(user, level, message.c_str());
  } catch (...) {  // a C++ caller's callback must not unwind our threads
  }
}

void write_defaults(gla_options* options, size_t size) { write_struct(kOptions, options, size); }

Settings read_settings(const gla_options* options) {
  const gla_options given = read_struct(kOptions, options);
  require_range("device", given.device, GLA_DEVICE_CPU, GLA_DEVICE_CUDA);
  require_range("encoder", given.encoder, GLA_ENCODER_DEFAULT, GLA_ENCODER_ONNX_CPU);
  require_range("decoder", given.decoder, GLA_DECODER_DEFAULT, GLA_DECODER_CUDA);
  require_range("gpu_index", given.gpu_index, 0, INT32_MAX);
  require_range("threads", given.threads, 0, 1024);
  require_range("batch_size", given.batch_size, 0, 256);
  require_range("batch_wait_us", given.batch_wait_us, 0, 60'000'000);
  require_range("queue_size", given.queue_size, 0, 65536);
  require_range("log_level", given.log_level, GLA_LOG_DEBUG, GLA_LOG_WARNING);
  require_range("reserved", given.reserved, 0, 0);

  const bool on_gpu = given.device == GLA_DEVICE_CUDA;
  Settings settings;
  settings.encoder = given.encoder == GLA_ENCODER_DEFAULT && !on_gpu ? gla_encoder{GLA_ENCODER_CPU}
                                                                     : given.encoder;
  settings.decodes_on_gpu =
      given.decoder == GLA_DECODER_DEFAULT ? on_gpu : given.decoder == GLA_DECODER_CUDA;
  settings.gpu_index = given.gpu_index;
  const int cpus = allowed_cpus();
  settings.threads = given.threads ? std::min(given.threads, cpus) : cpus;
  const int usual_batch = settings.encodes_on_cpu() ? kCpuBatch : kGpuBatch;
  const int batch_size = given.batch_size ? given.batch_size : usual_batch;
  settings.queue_size = given.queue_size ? given.queue_size : kQueuedBatches * batch_size;
  settings.batch_size = std::min(batch_size, settings.queue_size);
  settings.batch_wait = std::chrono::microseconds(given.batch_wait_us);
  settings.log = {given.log, given.log_user, given.log_level};
  if (given.threads > cpus) {  // more would only spin while they wait for each other
    settings.log.write(GLA_LOG_WARNING, "threads is " + std::to_string(given.threads) +
                                            ", but this process may use only " +
                                            std::to_string(cpus) + " CPUs; using that many");
  }
  return settings;
}

std::vector<gla_photo> read_photos(const gla_photo* photos, size_t count) {
  if (count > kMostPhotos) {
    throw Failure(GLA_INVALID_ARGUMENT, "count is " + std::to_string(count) +
                                            ", but must be at most " + std::to_string(kMostPhotos));
  }
  if (count && !photos) throw Failure(GLA_INVALID_ARGUMENT, "photos is NULL");
  std::vector<gla_photo> copies;
  for (size_t i = 0; i < count; ++i) {
    const char* photo = reinterpret_cast<const char*>(photos) + i * photos->struct_size;
    if (std::memcmp(photo, photos, sizeof photos->struct_size) != 0) {
      throw Failure(GLA_INVALID_ARGUMENT,
                    "photos[" + std::to_string(i) + "].struct_size differs from the first photo's");
    }
    copies.push_back(read_struct(kPhoto, photo));
  }
  return copies;
}

}  // namespace gla::capi
