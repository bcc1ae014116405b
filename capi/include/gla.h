/* libgla: captions for photos, from a bundle that gla-export wrote. The manual is docs/c-api.md.
 *
 *   gla_captioner* captioner = NULL;
 *   gla_results* results = NULL;
 *   gla_error* error = NULL;
 *   gla_photo photo = {.struct_size = sizeof photo, .data = jpeg, .size = jpeg_size};
 *
 *   if (gla_open("bundle", NULL, &captioner, &error) == GLA_OK &&
 *       gla_caption_photos(captioner, &photo, 1, NULL, &results, &error) == GLA_OK) {
 *     const gla_result* result = gla_results_get(results, 0);
 *     puts(result->status == GLA_OK ? result->caption->text : result->message);
 *   } else {
 *     puts(gla_error_message(error));
 *   }
 *   gla_error_free(error);
 *   gla_results_free(results);
 *   gla_close(captioner);
 *
 * Threads. Any number of threads may call anything on one captioner at once, gla_close included.
 * They share its weights, and their photos are merged into batches. A captioner does not survive
 * fork: in the child it counts as closed, so open one after forking.
 *
 * Who frees what. You free a captioner with gla_close, results with gla_results_free and an error
 * with gla_error_free; each accepts NULL. Whatever you reach through one of them is freed with it.
 * Results and errors may outlive their captioner. The library keeps none of your pointers past a
 * call, except the log callback and its user pointer, which it keeps until gla_close returns.
 *
 * Structs begin with their own size and grow only at the end, so a program that was built with
 * this header runs on every later libgla.so.1. It also runs on an earlier one, until it sets a
 * field that the library lacks; there, it must not read past the struct_size of what it is given.
 * A new field must leave its struct with no padding at the end, and its zero must mean what the
 * library did before. To keep bindings simple, no struct is passed by value, and nothing depends on
 * which thread made a call.
 *
 * The library never prints, exits or aborts. As it loads, it sets ORT_DISABLE_TELEMETRY=1 unless
 * that is set: nothing else stops ONNX Runtime from writing to the home folder and calling out.
 */
#ifndef GLA_H
#define GLA_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Statuses and errors ---- */

typedef int32_t gla_status;
enum {
  GLA_OK = 0,
  GLA_INVALID_ARGUMENT = 1,  /* NULL, a wrong struct_size, or a value outside its range */
  GLA_BAD_BUNDLE = 2,        /* missing, damaged, altered or too new */
  GLA_BAD_PHOTO = 3,         /* empty, truncated, damaged, or no photo */
  GLA_PHOTO_TOO_LARGE = 4,   /* past 250 megapixels, or another limit in docs/photos.md */
  GLA_UNSUPPORTED_PHOTO = 5, /* this build cannot decode the format; pixels always work */
  GLA_UNAVAILABLE = 6,       /* ONNX Runtime or the GPU is missing, or cannot run this bundle */
  GLA_BUSY = 7,              /* the queue is full; nothing was done, so try again later */
  GLA_DEADLINE_EXCEEDED = 8,
  GLA_CLOSED = 9,
  GLA_OUT_OF_MEMORY = 10, /* on the host or on the GPU */
  GLA_NOT_FINITE = 11,    /* the model gave NaN or infinity for this photo */
  GLA_RUNTIME_ERROR = 12  /* ONNX Runtime, CUDA or the system failed */
};

/* A call that takes a `gla_error**` stores an error there if it fails, and NULL if it succeeds.
 * Pass NULL if the status is enough. */
typedef struct gla_error gla_error;

/* One line, with the cause and any remedy; "" for NULL. */
const char* gla_error_message(const gla_error* error);
void gla_error_free(gla_error* error);

/* Such as "GLA_BUSY". Never NULL. */
const char* gla_status_name(gla_status status);

/* The library's version, such as "0.1.0". */
const char* gla_version(void);

/* ---- Opening and closing ---- */

typedef int32_t gla_device;
enum { GLA_DEVICE_CPU = 0, GLA_DEVICE_CUDA = 1 };

/* On a GPU, features pass from the encoder to the decoder through the host. A GPU encoder must
 * pass the bundle's probe at each open. TensorRT's engine is then kept in the cache folder, under
 * onnxruntime-engines; a cached one that does not load or pass is built again. */
typedef int32_t gla_encoder;
enum {
  GLA_ENCODER_DEFAULT = 0, /* follows the device; on a GPU, TensorRT, or else CUDA with a warning */
  GLA_ENCODER_CPU = 1,  /* the fused kernels if the bundle has their files, or else ONNX Runtime */
  GLA_ENCODER_CUDA = 2, /* ONNX Runtime's CUDA provider */
  GLA_ENCODER_TENSORRT = 3, /* ONNX Runtime's TensorRT provider */
  GLA_ENCODER_ONNX_CPU = 4  /* ONNX Runtime's CPU provider, for any bundle */
};

typedef int32_t gla_decoder;
enum {
  GLA_DECODER_DEFAULT = 0 /* follows the device */,
  GLA_DECODER_CPU = 1,
  GLA_DECODER_CUDA = 2
};

typedef int32_t gla_log_level;
enum { GLA_LOG_DEBUG = 0, GLA_LOG_INFO = 1, GLA_LOG_WARNING = 2 };

/* Gets each batch's size (debug), what runs (info), and warnings, such as that the bundle is
 * untrained. Called from any thread, perhaps from several at once. It must not caption or close. */
typedef void (*gla_log_callback)(void* user, gla_log_level level, const char* message);

/* Each call decodes its own photos. One thread of the library's runs the model, a batch at a time,
 * on `threads` cores, which affinity and the cgroup's quota limit. A batch is encoded in one pass,
 * then searched once for each distinct set of search options in it; a GPU encodes the next batch
 * meanwhile. Batch-mates can change only near-ties. With batch_wait_us 0, a batch is whatever
 * queued while the last one was encoded. */
typedef struct gla_options {
  size_t struct_size;
  gla_device device;       /* default CPU. What is asked for and missing is an error */
  gla_encoder encoder;     /* overrides the device for the encoder */
  gla_decoder decoder;     /* overrides the device for the decoder */
  int32_t gpu_index;       /* default 0 */
  int32_t threads;         /* at most the CPUs that the process may use; 0, the default, is all */
  int32_t batch_size;      /* most photos run together, 1 to 256; 0 is 4, or 32 on a GPU encoder */
  int32_t batch_wait_us;   /* how long a photo may wait for batch-mates, up to 60 s; default 0 */
  int32_t queue_size;      /* most photos in progress, 1 to 65536; 0 is 16 batches */
  gla_log_callback log;    /* default NULL, for no log */
  void* log_user;          /* passed to `log` */
  gla_log_level log_level; /* the lowest that is passed on; default INFO */
  int32_t reserved;        /* must be 0 */
} gla_options;

/* Fills in the defaults: gla_options_init(&options, sizeof options). */
gla_status gla_options_init(gla_options* options, size_t struct_size);

typedef struct gla_captioner gla_captioner;

/* Verifies and loads the bundle in the folder `bundle`. NULL options are the defaults. */
gla_status gla_open(const char* bundle, const gla_options* options, gla_captioner** captioner,
                    gla_error** error);

/* Waits for the calls in flight, then frees the model. Later calls get GLA_CLOSED, since a
 * handle is never reused. If several threads close one captioner, each returns only when that is
 * done. */
void gla_close(gla_captioner* captioner);

/* What really runs. */
typedef struct gla_info {
  size_t struct_size;
  const char* encoder;     /* "onnxruntime-" and cpu, cuda or tensorrt; or "fused-" as below */
  const char* decoder;     /* "fused-cuda", or "fused-" and the CPU's instruction set */
  const char* precision;   /* the bundle's: "fp32", "fp16" or "int8" */
  const char* onnxruntime; /* the version that was loaded */
  int32_t image_size;      /* S. RGB pixels of S x S reach the encoder untouched */
  int32_t threads;
  int32_t batch_size;
  int32_t queue_size;
  int32_t untrained;        /* 1 if the weights are random, so that captions mean nothing */
  int32_t decodes_photos;   /* 1 if this build takes GLA_FORMAT_ENCODED */
  int32_t gives_confidence; /* 1 if the model gives keywords and a confidence */
  int32_t tf32; /* 1 if fp32 products may be rounded to TF32, as on TensorRT by default */
} gla_info;

/* Valid until gla_close is called. NULL if `captioner` is NULL or closed. */
const gla_info* gla_get_info(const gla_captioner* captioner);

/* ---- Captioning ---- */

/* Pixels are upright sRGB with one byte a channel. Alpha is not premultiplied. */
typedef int32_t gla_format;
enum {
  GLA_FORMAT_ENCODED = 0, /* the bytes of a file: JPEG, PNG, WebP and so on */
  GLA_FORMAT_RGB = 1,
  GLA_FORMAT_BGR = 2,
  GLA_FORMAT_RGBA = 3,
  GLA_FORMAT_BGRA = 4,
  GLA_FORMAT_GREY = 5
};

/* Start from zeros. An encoded photo needs only the first three fields. Any size becomes the
 * model's square by the rule in docs/photos.md. Pixels that do not fit `size` are
 * GLA_INVALID_ARGUMENT. */
typedef struct gla_photo {
  size_t struct_size;
  const void* data; /* the file, or the top row of pixels */
  size_t size;      /* bytes at `data`; nothing past them is read */
  gla_format format;
  int32_t width;
  int32_t height;
  int32_t stride; /* bytes from the start of one row to the start of the next */
} gla_photo;

/* As the value of a search option that is a number: use the bundle's own default. */
enum { GLA_UNSET = -32768 };

/* The search options have the names, ranges and meanings of Python's. To turn one off whatever the
 * bundle says, pass 0, "", or a banned_words that is not NULL with a count of 0. */
typedef struct gla_call_options {
  size_t struct_size;
  int32_t beam_size;     /* hypotheses kept at each step, 1 to 16 */
  int32_t min_length;    /* words before a caption may end */
  int32_t max_length;    /* steps before it is cut off, at most 256 */
  int32_t n_best;        /* the caption plus its alternatives; 0 is the whole beam */
  double length_penalty; /* order by score / length ^ length_penalty, -10 to 10 */
  int64_t timeout_ms;    /* the deadline, from now; 0 or less has passed; default INT64_MAX */
  /* Words are UTF-8, and their case does not matter. NULL is the bundle's own default. */
  const char* prefix; /* every caption starts with this; the model must know its words */
  const char* const* banned_words; /* never said; a word that the model lacks is ignored */
  int32_t banned_word_count;
  int32_t no_repeat_ngram_size; /* no run of this many words occurs twice; 0 is off */
} gla_call_options;

/* Sets no deadline, and leaves every search option to the bundle, as NULL options do:
 * gla_call_options_clear(&options, sizeof options). */
gla_status gla_call_options_clear(gla_call_options* options, size_t struct_size);

/* The same, but sets beam_size 3, min_length 1, max_length 20, n_best 0 and length_penalty 0.
 * These are also the defaults of a bundle that has none of its own. */
gla_status gla_call_options_init(gla_call_options* options, size_t struct_size);

typedef struct gla_results gla_results;

/* Captions `count` photos, at most 1,048,576, and blocks until all are done. NULL options are the
 * defaults. GLA_OK means that there is a result for each photo, with a status of its own: a bad
 * photo fails alone. With any other status, `*results` is NULL.
 *
 * Before it decodes anything, a call takes a place in the queue for each photo, up to two batches,
 * or gets GLA_BUSY. A longer call streams through those places, so it is never busy halfway, and
 * others get their turns. It decodes at most a batch, and a photo for each thread, ahead of them.
 *
 * At its deadline a call returns, even if its batch is running, and its queued photos are dropped.
 * Only decoding a photo is not interrupted. Waiting for batch-mates takes at most half of the time
 * that is left. */
gla_status gla_caption_photos(gla_captioner* captioner, const gla_photo* photos, size_t count,
                              const gla_call_options* options, gla_results** results,
                              gla_error** error);

/* Writes the RGB pixels that the encoder would get for `photo`. `size` is the bytes at `rgb`, and
 * must be 3 * image_size * image_size. A bad photo's status is the call's. */
gla_status gla_preprocess(const gla_captioner* captioner, const gla_photo* photo, uint8_t* rgb,
                          size_t size, gla_error** error);

typedef struct gla_caption {
  size_t struct_size;
  const char* text; /* UTF-8 */
  float score;      /* sum of log-probabilities, the end token's included */
  int32_t cut_off;  /* 1 if it reached max_length without ending */
  size_t word_count;
  const char* const* words;
  const int32_t* tokens;    /* the words' numbers in the vocabulary */
  const float* attention;   /* [word_count][1 + object_count]: the scene, then each object */
  const float* word_scores; /* each word's log-probability */
  float confidence; /* 0 to 1: about the chance that it names the subject and invents nothing */
  int32_t has_confidence; /* 0 if the model cannot give one; confidence is then 0 too */
} gla_caption;

typedef struct gla_object {
  size_t struct_size;
  const char* label; /* its number, if the bundle has no name for it */
  float score;
  float box[4];        /* left, top, right and bottom, in the upright photo's pixels */
  int32_t label_index; /* in the manifest's labels */
} gla_object;

typedef struct gla_result {
  size_t struct_size;
  gla_status status;          /* unless GLA_OK, all that follows `message` is zero or NULL */
  const char* message;        /* why this photo failed, or "" */
  const gla_caption* caption; /* the best one */
  size_t alternative_count;
  const gla_caption* const* alternatives; /* the next best, in order */
  size_t object_count;
  const gla_object* const* objects;
  int32_t width; /* of the upright photo */
  int32_t height;
  size_t batch_size;           /* photos in the batch that this one ran in */
  size_t keyword_count;        /* 0 if the model is sure of nothing, or cannot give keywords */
  const char* const* keywords; /* UTF-8 names of what it is sure of, best first */
} gla_result;

size_t gla_results_count(const gla_results* results);
/* The result of photos[index], or NULL past the last. */
const gla_result* gla_results_get(const gla_results* results, size_t index);
void gla_results_free(gla_results* results);

#ifdef __cplusplus
}
#endif

#endif
