/* Wraps the real ONNX Runtime, and pretends that it has the GPU providers in STAND_IN_PROVIDERS.
 * The graph runs on the CPU. What libgla asks for is written to STAND_IN_RECORD, a line each.
 *
 * STAND_IN_SCALE_TensorRT or STAND_IN_SCALE_CUDA makes that provider wrong: it multiplies the
 * features, from photo STAND_IN_FIRST_WRONG of each batch. An engine's file keeps its factor. */
#include <dlfcn.h>
#include <onnxruntime_c_api.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static const OrtApiBase* real_base;
static const OrtApi* real;
static OrtApi api;
static char engine[4096];    /* of the session that is being set up */
static const char* provider; /* likewise; NULL for the CPU */
static OrtSession* gpu_session;
static float gpu_scale;
static OrtLoggingFunction environment_log;
static OrtLoggingLevel environment_level;

static void record(const char* key, const char* value) {
  FILE* file = fopen(getenv("STAND_IN_RECORD"), "a");
  fprintf(file, "%s=%s\n", key, value ? value : "");
  fclose(file);
}

static double setting(const char* name, double otherwise) {
  return getenv(name) ? atof(getenv(name)) : otherwise;
}

/* A provider allocates and waits, which would break another thread's capture in any other mode. */
static void require_relaxed_capture_mode(void) {
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  int mode = 2, (*exchange)(int*) = dlsym(driver, "cuThreadExchangeStreamCaptureMode");
  if (exchange(&mode) || mode != 2) abort();
}

static OrtStatus* create_options(OrtSessionOptions** made) {
  *engine = 0;
  provider = NULL;
  return real->CreateSessionOptions(made);
}

static OrtStatus* update(const char* const* keys, const char* const* values, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    record(keys[i], values[i]);
    if (!strcmp(keys[i], "trt_engine_cache_path")) sprintf(engine, "%s/stand-in.engine", values[i]);
  }
  return NULL;
}

static OrtStatus* append(const char* name) {
  if (!strstr(getenv("STAND_IN_PROVIDERS"), name)) {
    return real->CreateStatus(ORT_FAIL, "Failed to load shared library");
  }
  record("provider", name);
  if (!provider) provider = name;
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

/* As the provider does, it loads the engine's file, or else saves it as soon as it is built. */
static OrtStatus* load_or_build(void) {
  FILE* file = *engine ? fopen(engine, "r") : NULL;
  if (file) {
    const int is_whole = fscanf(file, "%f", &gpu_scale) == 1;
    fclose(file);
    return is_whole ? NULL
                    : real->CreateStatus(ORT_EP_FAIL, "TensorRT EP could not deserialize engine");
  }
  if (getenv("STAND_IN_BUILD_ERROR")) return fail_to_build(getenv("STAND_IN_BUILD_ERROR"));
  record("built", provider);
  gpu_scale = setting(*provider == 'T' ? "STAND_IN_SCALE_TensorRT" : "STAND_IN_SCALE_CUDA", 1);
  if (*engine && (file = fopen(engine, "w"))) {
    fprintf(file, "%f", gpu_scale);
    fclose(file);
  }
  return NULL;
}

static OrtStatus* create_session(const OrtEnv* environment, const char* graph,
                                 const OrtSessionOptions* options, OrtSession** session) {
  if (provider) require_relaxed_capture_mode();
  OrtStatus* status = provider ? load_or_build() : NULL;
  if (status) return status;
  if (getenv("STAND_IN_OPTIMISED")) {
    status =
        real->SetOptimizedModelFilePath((OrtSessionOptions*)options, getenv("STAND_IN_OPTIMISED"));
    if (status) return status;
  }
  record("graph", strrchr(graph, '/') + 1);
  status = real->CreateSession(environment, graph, options, session);
  if (provider) gpu_session = *session;
  return status;
}

static void release_session(OrtSession* session) {
  if (session == gpu_session) {
    require_relaxed_capture_mode();
    gpu_session = NULL;
  }
  real->ReleaseSession(session);
}

static double now_us(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1e6 + now.tv_nsec * 1e-3;
}

/* With STAND_IN_PHOTO_US, a run takes that long for each photo, and its start and end are recorded.
 */
static void act_as_gpu(OrtValue* features, double start) {
  OrtTensorTypeAndShapeInfo* info;
  int64_t shape[3];
  float* values;
  if (real->GetTensorTypeAndShape(features, &info) || real->GetDimensions(info, shape, 3) ||
      real->GetTensorMutableData(features, (void**)&values)) {
    abort();
  }
  real->ReleaseTensorTypeAndShapeInfo(info);
  const int64_t size = shape[1] * shape[2], first = setting("STAND_IN_FIRST_WRONG", 0);
  for (int64_t i = first * size; gpu_scale != 1 && i < shape[0] * size; ++i) values[i] *= gpu_scale;
  for (int64_t i = 2 * size; getenv("STAND_IN_MIXES_UP") && i < shape[0] * size; ++i) {
    values[i] = values[i - 2 * size];
  }
  if (!getenv("STAND_IN_PHOTO_US")) return;
  const double left = start + shape[0] * setting("STAND_IN_PHOTO_US", 0) - now_us();
  if (left > 0) usleep(left);
  char times[64];
  snprintf(times, sizeof times, "%.0f %.0f", start, now_us());
  record("busy", times);
}

/* With STAND_IN_GATE, each run is recorded, and then waits until that file exists. */
static OrtStatus* run(OrtSession* session, const OrtRunOptions* options,
                      const char* const* input_names, const OrtValue* const* inputs,
                      size_t input_count, const char* const* output_names, size_t output_count,
                      OrtValue** outputs) {
  const double start = now_us();
  const char* gate = getenv("STAND_IN_GATE");
  if (gate) record("run", "");
  while (gate && access(gate, F_OK)) usleep(1000);
  OrtStatus* status = real->Run(session, options, input_names, inputs, input_count, output_names,
                                output_count, outputs);
  if (!status && session == gpu_session) {
    require_relaxed_capture_mode();
    act_as_gpu(outputs[0], start);
  }
  return status;
}

static const OrtApi* get_api(uint32_t version) {
  api = *(real = real_base->GetApi(version));
  install_CUDA();
  install_TensorRT();
  api.CreateEnvWithCustomLogger = create_environment;
  api.CreateSession = create_session;
  api.CreateSessionOptions = create_options;
  api.ReleaseSession = release_session;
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
