/* Wraps the real ONNX Runtime, and pretends that it has the GPU providers in STAND_IN_PROVIDERS.
 * The graph runs on the CPU. What libgla asks for is written to STAND_IN_RECORD, a line each. */
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <unistd.h>

static const OrtApiBase* real_base;
static const OrtApi* real;
static OrtApi api;
static char engine[4096];
static OrtLoggingFunction environment_log;
static OrtLoggingLevel environment_level;

static void record(const char* key, const char* value) {
  FILE* file = fopen(getenv("STAND_IN_RECORD"), "a");
  fprintf(file, "%s=%s\n", key, value ? value : "");
  fclose(file);
}

static OrtStatus* update(const char* const* keys, const char* const* values, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    record(keys[i], values[i]);
    if (!strcmp(keys[i], "trt_engine_cache_path")) sprintf(engine, "%s/stand-in.engine", values[i]);
  }
  return NULL;
}

static OrtStatus* append(const char* provider) {
  if (!strstr(getenv("STAND_IN_PROVIDERS"), provider)) {
    return real->CreateStatus(ORT_FAIL, "Failed to load shared library");
  }
  record("provider", provider);
  return NULL;
}

#define PROVIDER(Name)                                                               \
  typedef Ort##Name##ProviderOptionsV2 Name;                                         \
  static OrtStatus* create_##Name(Name** made) { return *made = malloc(1), NULL; }   \
  static void release_##Name(Name* options) { free(options); }                       \
  static OrtStatus* update_##Name(Name* options, const char* const* keys,            \
                                  const char* const* values, size_t count) {         \
    return (void)options, update(keys, values, count);                               \
  }                                                                                  \
  static OrtStatus* append_##Name(OrtSessionOptions* session, const Name* options) { \
    return (void)session, (void)options, append(#Name);                              \
  }                                                                                  \
  static void install_##Name(void) {                                                 \
    api.Create##Name##ProviderOptions = create_##Name;                               \
    api.Release##Name##ProviderOptions = release_##Name;                             \
    api.Update##Name##ProviderOptions = update_##Name;                               \
    api.SessionOptionsAppendExecutionProvider_##Name##_V2 = append_##Name;           \
  }
PROVIDER(CUDA)
PROVIDER(TensorRT)

static OrtStatus* create_environment(OrtLoggingFunction log, void* data, OrtLoggingLevel level,
                                     const char* name, OrtEnv** made) {
  environment_log = log;
  environment_level = level;
  return real->CreateEnvWithCustomLogger(log, data, level, name, made);
}

/* As with TensorRT, the cause goes to the environment's logger and not into the status. */
static OrtStatus* fail_to_build(const char* cause) {
  if (environment_level <= ORT_LOGGING_LEVEL_ERROR) {
    for (int i = 0; i < 9; ++i) {
      environment_log(NULL, ORT_LOGGING_LEVEL_ERROR, "", "", "", i < 8 ? "a tactic failed" : cause);
    }
  }
  return real->CreateStatus(ORT_EP_FAIL, "TensorRT EP failed to create engine from network");
}

/* Any engine file counts as a damaged one. */
static OrtStatus* create_session(const OrtEnv* environment, const char* graph,
                                 const OrtSessionOptions* options, OrtSession** session) {
  const int has_engine = *engine && access(engine, F_OK) == 0;
  *engine = 0;
  if (has_engine) {
    return real->CreateStatus(ORT_EP_FAIL, "TensorRT EP could not deserialize engine from cache");
  }
  if (getenv("STAND_IN_BUILD_ERROR")) return fail_to_build(getenv("STAND_IN_BUILD_ERROR"));
  if (getenv("STAND_IN_OPTIMISED")) {
    OrtStatus* status =
        real->SetOptimizedModelFilePath((OrtSessionOptions*)options, getenv("STAND_IN_OPTIMISED"));
    if (status) return status;
  }
  record("graph", strrchr(graph, '/') + 1);
  return real->CreateSession(environment, graph, options, session);
}

/* With STAND_IN_GATE, each run is recorded, and then waits until that file exists. */
static OrtStatus* run(OrtSession* session, const OrtRunOptions* options,
                      const char* const* input_names, const OrtValue* const* inputs,
                      size_t input_count, const char* const* output_names, size_t output_count,
                      OrtValue** outputs) {
  const char* gate = getenv("STAND_IN_GATE");
  if (gate) record("run", "");
  while (gate && access(gate, F_OK)) usleep(1000);
  return real->Run(session, options, input_names, inputs, input_count, output_names, output_count,
                   outputs);
}

static const OrtApi* get_api(uint32_t version) {
  api = *(real = real_base->GetApi(version));
  install_CUDA();
  install_TensorRT();
  api.CreateEnvWithCustomLogger = create_environment;
  api.CreateSession = create_session;
  api.Run = run;
  return &api;
}

static const char* get_version(void) {
  return real_base ? real_base->GetVersionString() : "1.21.1";
}

/* With no real library to wrap, it is a release that is too old. */
const OrtApiBase* OrtGetApiBase(void) {
  static const OrtApiBase base = {get_api, get_version};
  record("ORT_DISABLE_TELEMETRY", getenv("ORT_DISABLE_TELEMETRY"));
  if (getenv("STAND_IN_REAL")) {
    void* library = dlopen(getenv("STAND_IN_REAL"), RTLD_NOW);
    real_base = ((const OrtApiBase* (*)(void))dlsym(library, "OrtGetApiBase"))();
  }
  return &base;
}
