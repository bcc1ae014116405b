#include "runtime/gpu_encoder.h"

#include <algorithm>

#include "failure.h"
#include "runtime/engine_cache.h"
#include "runtime/gpu.h"
#include "runtime/providers.h"

namespace gla::capi {
namespace {

struct FailedProbe : Failure {
  using Failure::Failure;
};

// Coloured checks of a different size in each photo. [photos, side, side, 3]
std::vector<uint8_t> draw_checks(int photos, int side) {
  std::vector<uint8_t> pixels;
  for (int photo = 0; photo < photos; ++photo) {
    for (int at = 0; at < side * side; ++at) {
      const int across = 3 + 2 * photo, x = at % side * across / side,
                y = at / side * across / side;
      for (int channel = 1; channel <= 3; ++channel) {
        pixels.push_back((53 * x + 97 * y + 40) * channel % 256);
      }
    }
  }
  return pixels;
}

// A bundle from before format 4 has none, so the CPU stands in for the reference.
Probe probe_of(const Bundle& bundle, const Settings& settings) {
  if (bundle.manifest.files.count(kProbeFile)) return read_probe(bundle);
  constexpr int kPhotos = 2;
  std::vector<uint8_t> pixels = draw_checks(kPhotos, bundle.manifest.image_size);
  const Session cpu(bundle.path(kEncoderFile), bundle.manifest, settings);
  cpu.check_pixels();
  Encoded encoded;
  cpu.encode({cpu.pixels(pixels.data(), kPhotos)}, encoded);
  // On a pattern, int8's noise decides which objects and nouns are chosen, so only scenes count.
  for (size_t row = 0; bundle.manifest.is_quantised() && row < encoded.mask.size(); ++row) {
    encoded.mask[row] = row % bundle.manifest.shape.features == 0;
  }
  return {kPhotos, std::move(pixels), std::move(encoded.features), std::move(encoded.mask)};
}

}  // namespace

GpuEncoder::GpuEncoder(const Bundle& bundle, const Settings& settings)
    : bundle_(bundle), settings_(settings) {
  if (bundle.manifest.is_cpu_only()) {
    throw Failure(GLA_UNAVAILABLE,
                  bundle.folder +
                      " is an int8 bundle for CPUs only; for a GPU, make one with gla-fetch "
                      "--device cuda, or with gla-export");
  }
  // Asked first, since a provider's own errors do not say that the driver is missing.
  const std::string gpu = gpu_name(settings.gpu_index);
  const Probe probe = probe_of(bundle, settings);
  if (settings.encoder == GLA_ENCODER_CUDA) {
    open(GLA_ENCODER_CUDA, probe);
    return;
  }
  try {
    open_tensorrt(gpu, probe);
  } catch (const Failure& failure) {
    if (settings.encoder == GLA_ENCODER_TENSORRT || failure.status() != GLA_UNAVAILABLE) throw;
    settings.log.write(GLA_LOG_WARNING,
                       std::string("trying the CUDA provider, because ") + failure.what());
    open(GLA_ENCODER_CUDA, probe);
  }
  if (uses_tf32() && bundle.manifest.precision == "fp32") {
    settings.log.write(
        GLA_LOG_WARNING,
        "the TensorRT provider rounds fp32 products to TF32, and has no option "
        "against it; set NVIDIA_TF32_OVERRIDE=0 for the precision that was verified");
  }
}

bool GpuEncoder::uses_tf32() const { return on_tensorrt_ && tensorrt_uses_tf32(); }

void GpuEncoder::open_tensorrt(const std::string& gpu_name, const Probe& probe) {
  require_tensorrt_provider();
  const EngineCache cache(bundle_.manifest, settings_, gpu_name);
  try {
    open(GLA_ENCODER_TENSORRT, probe, cache.folder());
  } catch (const Failure& failure) {
    const bool blames_engine = dynamic_cast<const FailedProbe*>(&failure) ||
                               std::string(failure.what()).find("deserialize") != std::string::npos;
    if (!blames_engine || !cache.clear()) throw;
    settings_.log.write(GLA_LOG_WARNING,
                        std::string("building the cached engine again, because ") + failure.what());
    open(GLA_ENCODER_TENSORRT, probe, cache.folder());
  }
  cache.keep();
}

void GpuEncoder::open(gla_encoder provider, const Probe& probe, const std::string& engine_cache) {
  const Manifest& manifest = bundle_.manifest;
  on_tensorrt_ = provider == GLA_ENCODER_TENSORRT;
  const auto add_providers = [&](OrtSessionOptions* options) {
    if (on_tensorrt_) add_tensorrt_provider(options, manifest, settings_, engine_cache);
    // Behind TensorRT it takes what that leaves, which would otherwise go to the CPU.
    add_cuda_provider(options, settings_);
  };
  session_.emplace(bundle_.path(manifest.gpu_encoder()), manifest, settings_, add_providers);
  check_unchanged(bundle_);  // or another bundle's engine could be cached as this one's
  session_->check_pixels();
  session_->check_outputs();
  std::string fault = run_probe(probe, 1, false);
  if (fault.empty()) fault = run_probe(probe, settings_.batch_size, false);  // on other kernels
  if (fault.empty() && settings_.batch_size > probe.photos) {
    fault = run_probe(probe, settings_.batch_size, true);
  }
  if (!fault.empty()) {
    throw FailedProbe(
        GLA_UNAVAILABLE,
        name() + " failed the bundle's probe in " + manifest.precision + ": " + fault +
            (manifest.precision == "fp32" ? "; choose another encoder"
                                          : "; use an fp32 bundle, from gla-fetch or gla-export"));
  }
}

// Repeats the probe until it fills a batch, since an engine may be wrong in some places only.
// Equal copies would hide an engine that mixes photos up, so all but the last may be negatives.
std::string GpuEncoder::run_probe(const Probe& probe, int batch, bool after_negatives) const {
  const Manifest& manifest = bundle_.manifest;
  std::vector<uint8_t> pixels;
  int photos = 0;
  for (; photos < batch; photos += probe.photos) {
    pixels.insert(pixels.end(), probe.pixels.begin(), probe.pixels.end());
  }
  const int first_judged = after_negatives ? photos / probe.photos - 1 : 0;
  for (size_t i = 0; i < first_judged * probe.pixels.size(); ++i) pixels[i] = ~pixels[i];
  Encoded found;
  for (int first = 0; first < photos; first += batch) {
    const uint8_t* start = &pixels[pixels.size() / photos * first];
    session_->encode({session_->pixels(start, std::min(batch, photos - first))}, found);
  }
  // TF32 keeps as many digits as fp16.
  const std::string precision =
      manifest.precision == "fp32" && uses_tf32() ? "fp16" : manifest.precision;
  std::string fault;
  for (int copy = first_judged; copy < photos / probe.photos && fault.empty(); ++copy) {
    const Photos rows = {probe.photos, &found.features[copy * probe.features.size()],
                         &found.mask[copy * probe.mask.size()]};
    fault = fault_in(rows, probe, manifest.shape, found.objects, precision);
  }
  return fault;
}

Encoded GpuEncoder::encode(const uint8_t* pixels, int count) const {
  Encoded encoded;
  session_->encode({session_->pixels(pixels, count)}, encoded);
  return encoded;
}

}  // namespace gla::capi
