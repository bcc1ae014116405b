// The functions that Triton looks up in libtriton_gla.so.
#include "batch.h"
#include "model.h"

namespace gla::triton {
namespace {

// One decodes its photos while the model runs the other's.
constexpr uint64_t kInstancesOnDevice = 2;

Model* model_of(TRITONBACKEND_Model* model) {
  void* state;
  check(TRITONBACKEND_ModelState(model, &state));
  return static_cast<Model*>(state);
}

Model* model_of(TRITONBACKEND_ModelInstance* instance) {
  TRITONBACKEND_Model* model;
  check(TRITONBACKEND_ModelInstanceModel(instance, &model));
  return model_of(model);
}

Captioner* captioner_of(TRITONBACKEND_ModelInstance* instance) {
  void* state;
  check(TRITONBACKEND_ModelInstanceState(instance, &state));
  return static_cast<Captioner*>(state);
}

}  // namespace

extern "C" {

TRITONSERVER_Error* TRITONBACKEND_Initialize(TRITONBACKEND_Backend*) {
  return guarded([] {
    uint32_t major, minor;
    check(TRITONBACKEND_ApiVersion(&major, &minor));
    if (major != TRITONBACKEND_API_VERSION_MAJOR || minor < TRITONBACKEND_API_VERSION_MINOR) {
      throw Error(TRITONSERVER_ERROR_UNSUPPORTED,
                  "this server's backend API is " + std::to_string(major) + "." +
                      std::to_string(minor) + "; build gla's backend again with its headers");
    }
  });
}

// The first kind is the default. As everywhere in gla, a GPU is used only when asked for.
TRITONSERVER_Error* TRITONBACKEND_GetBackendAttribute(TRITONBACKEND_Backend*,
                                                      TRITONBACKEND_BackendAttribute* attributes) {
  return guarded([&] {
    for (auto kind : {TRITONSERVER_INSTANCEGROUPKIND_CPU, TRITONSERVER_INSTANCEGROUPKIND_GPU}) {
      check(TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(
          attributes, kind, kInstancesOnDevice, nullptr, 0));
    }
  });
}

TRITONSERVER_Error* TRITONBACKEND_ModelInitialize(TRITONBACKEND_Model* model) {
  return guarded([&] { check(TRITONBACKEND_ModelSetState(model, new Model(model))); });
}

TRITONSERVER_Error* TRITONBACKEND_ModelFinalize(TRITONBACKEND_Model* model) {
  return guarded([&] { delete model_of(model); });
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceInitialize(TRITONBACKEND_ModelInstance* instance) {
  return guarded([&] {
    const Captioner captioner = model_of(instance)->captioner_for(instance);
    check(TRITONBACKEND_ModelInstanceSetState(instance, new Captioner(captioner)));
  });
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceFinalize(TRITONBACKEND_ModelInstance* instance) {
  return guarded([&] { delete captioner_of(instance); });
}

TRITONSERVER_Error* TRITONBACKEND_ModelInstanceExecute(TRITONBACKEND_ModelInstance* instance,
                                                       TRITONBACKEND_Request** requests,
                                                       const uint32_t count) {
  return guarded([&] {
    run_batch(instance, model_of(instance)->config(), captioner_of(instance)->get(), requests,
              count);
  });
}

}  // extern "C"
}  // namespace gla::triton
