#include "model.h"

namespace gla::triton {
namespace {

// Triton does the queueing, so libgla must never answer that it is busy.
constexpr int32_t kLargestQueue = 65536;

void pass_on_log(void* label, gla_log_level level, const char* message) {
  const TRITONSERVER_LogLevel triton_level = level == GLA_LOG_WARNING ? TRITONSERVER_LOG_WARN
                                             : level == GLA_LOG_INFO  ? TRITONSERVER_LOG_INFO
                                                                      : TRITONSERVER_LOG_VERBOSE;
  if (TRITONSERVER_LogIsEnabled(triton_level)) {
    write_log(triton_level, (*static_cast<const std::string*>(label) + message).c_str());
  }
}

}  // namespace

Model::Model(TRITONBACKEND_Model* model) : config_(configure(model)) {
  const char *name, *folder;
  uint64_t version;
  TRITONBACKEND_ArtifactType kind;
  check(TRITONBACKEND_ModelName(model, &name));
  check(TRITONBACKEND_ModelVersion(model, &version));
  check(TRITONBACKEND_ModelRepository(model, &kind, &folder));
  bundle_ = std::string(folder) + "/" + std::to_string(version);
  label_ = std::string(name) + " version " + std::to_string(version) + ": ";
}

Captioner Model::captioner_for(TRITONBACKEND_ModelInstance* instance) {
  gla_options options = config_.options;
  options.queue_size = kLargestQueue;
  options.log = pass_on_log;
  options.log_user = &label_;
  options.log_level = GLA_LOG_DEBUG;
  TRITONSERVER_InstanceGroupKind kind;
  check(TRITONBACKEND_ModelInstanceKind(instance, &kind));
  if (kind == TRITONSERVER_INSTANCEGROUPKIND_GPU) {
    options.device = GLA_DEVICE_CUDA;
    check(TRITONBACKEND_ModelInstanceDeviceId(instance, &options.gpu_index));
  } else if (kind != TRITONSERVER_INSTANCEGROUPKIND_CPU) {
    refuse("config.pbtxt: the kind of an instance_group must be KIND_CPU or KIND_GPU");
  }

  const std::lock_guard lock(opening_);
  std::weak_ptr<gla_captioner>& shared = captioners_[{options.device, options.gpu_index}];
  if (Captioner open = shared.lock()) return open;
  gla_captioner* handle;
  gla_error* error;
  const gla_status status = gla_open(bundle_.c_str(), &options, &handle, &error);
  check(status, error);
  Captioner opened(handle, gla_close);
  shared = opened;
  return opened;
}

}  // namespace gla::triton
