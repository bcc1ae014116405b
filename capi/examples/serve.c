/* A small captioning service: one captioner, shared by a thread for each connection.
 *
 *   gla_serve BUNDLE &
 *   curl --data-binary @photo.jpg 'http://127.0.0.1:8080/caption?beam=5&ban=man&ban=woman'
 */
#include <arpa/inet.h>
#include <errno.h>
#include <getopt.h>
#include <gla.h>
#include <jansson.h>
#include <microhttpd.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LARGEST_UPLOAD ((size_t)32 << 20)
#define MOST_CONNECTIONS 512u
#define IDLE_SECONDS 30u
#define MOST_BANS 256

static const char usage[] =
    "usage: gla_serve BUNDLE [--host 127.0.0.1] [--port 8080] [--cuda] [--threads N]\n"
    "                 [--batch-size N] [--batch-wait-us N] [--queue-size N] [--timeout-ms 30000]\n";

typedef struct {
  gla_captioner* captioner;
  int32_t timeout_ms;
} Service;

typedef struct {
  char* bytes;
  size_t size, capacity;
} Upload;

/* What a request's parameters ask for. */
typedef struct {
  gla_call_options options;
  const char* bans[MOST_BANS];
  json_t* ignored; /* the names that are no search option */
  char error[96];  /* "" if all are well formed */
} Query;

static int parse_count(const char* text, int32_t* count) {
  char* end;
  const long long value = strtoll(text, &end, 10);
  *count = (int32_t)value;
  return end != text && !*end && value >= 0 && value <= INT32_MAX;
}

static enum MHD_Result read_parameter(void* state, enum MHD_ValueKind kind, const char* name,
                                      const char* value) {
  Query* query = state;
  gla_call_options* options = &query->options;
  const struct {
    const char* name;
    int32_t* field;
  } counts[] = {{"beam", &options->beam_size},
                {"beam_size", &options->beam_size},
                {"min_length", &options->min_length},
                {"max_length", &options->max_length},
                {"n_best", &options->n_best},
                {"no_repeat_ngram_size", &options->no_repeat_ngram_size}};
  int32_t* count = NULL;
  for (size_t i = 0; i < sizeof counts / sizeof *counts; ++i) {
    if (strcmp(name, counts[i].name) == 0) count = counts[i].field;
  }
  const char* problem = NULL;
  (void)kind;
  if (!value) value = "";
  if (count) {
    if (!parse_count(value, count)) problem = "must be a whole number, and not negative";
  } else if (strcmp(name, "length_penalty") == 0) {
    char* end;
    options->length_penalty = strtod(value, &end);
    if (end == value || *end || options->length_penalty == GLA_UNSET)
      problem = "must be a number from -10 to 10";
  } else if (strcmp(name, "prefix") == 0) {
    options->prefix = value;
  } else if (strcmp(name, "ban") == 0 || strcmp(name, "banned_words") == 0) {
    options->banned_words = query->bans;
    if (options->banned_word_count < MOST_BANS) {
      query->bans[options->banned_word_count++] = value;
    } else {
      problem = "may be given at most 256 times";
    }
  } else if (*name) {
    json_t* text = json_string(name);
    json_array_append_new(query->ignored, text ? text : json_string("(not UTF-8)"));
  }
  if (problem) snprintf(query->error, sizeof query->error, "%s %s", name, problem);
  return problem ? MHD_NO : MHD_YES;
}

/* Takes over `body`. */
static enum MHD_Result reply(struct MHD_Connection* connection, unsigned code, json_t* body) {
  char* text = json_dumps(body, JSON_REAL_PRECISION(9));
  json_decref(body);
  struct MHD_Response* response =
      text ? MHD_create_response_from_buffer(strlen(text), text, MHD_RESPMEM_MUST_COPY) : NULL;
  free(text);
  if (!response) return MHD_NO;
  MHD_add_response_header(response, "Content-Type", "application/json");
  if (code == 503) MHD_add_response_header(response, "Retry-After", "1");
  if (code == 405) MHD_add_response_header(response, "Allow", "POST");
  const enum MHD_Result queued = MHD_queue_response(connection, code, response);
  MHD_destroy_response(response);
  return queued;
}

static unsigned http_code(gla_status status) {
  switch (status) {
    case GLA_INVALID_ARGUMENT:
      return 400;
    case GLA_PHOTO_TOO_LARGE:
      return 413;
    case GLA_UNSUPPORTED_PHOTO:
      return 415;
    case GLA_BAD_PHOTO:
      return 422;
    case GLA_BUSY:
    case GLA_CLOSED:
      return 503;
    case GLA_DEADLINE_EXCEEDED:
      return 504;
    default:
      return 500;
  }
}

static enum MHD_Result refuse(struct MHD_Connection* connection, gla_status status,
                              const char* message) {
  /* A decoder's message may quote bytes that are not UTF-8, which leaves "error" null. */
  json_t* body =
      json_pack("{s:s, s:o?}", "status", gla_status_name(status), "error", json_string(message));
  return reply(connection, http_code(status), body);
}

static json_t* describe(const gla_caption* caption) {
  return json_pack("{s:s, s:f, s:o}", "caption", caption->text, "score", (double)caption->score,
                   "confidence",
                   caption->has_confidence ? json_real(caption->confidence) : json_null());
}

static json_t* answer(const gla_result* result, const Query* query) {
  json_t* body = describe(result->caption);
  json_t* keywords = json_array();
  for (size_t i = 0; i < result->keyword_count; ++i) {
    json_array_append_new(keywords, json_string(result->keywords[i]));
  }
  json_object_set_new(body, "keywords", keywords);
  if (query->options.n_best != GLA_UNSET) {
    json_t* others = json_array();
    for (size_t i = 0; i < result->alternative_count; ++i) {
      json_array_append_new(others, describe(result->alternatives[i]));
    }
    json_object_set_new(body, "alternatives", others);
  }
  if (json_array_size(query->ignored)) json_object_set(body, "ignored", query->ignored);
  return body;
}

static enum MHD_Result caption(const Service* service, struct MHD_Connection* connection,
                               const Upload* upload) {
  Query query = {.ignored = json_array()};
  gla_call_options_clear(&query.options, sizeof query.options);
  query.options.timeout_ms = service->timeout_ms;
  MHD_get_connection_values(connection, MHD_GET_ARGUMENT_KIND, read_parameter, &query);
  if (*query.error) {
    json_decref(query.ignored);
    return refuse(connection, GLA_INVALID_ARGUMENT, query.error);
  }

  const gla_photo photo = {
      .struct_size = sizeof photo, .data = upload->bytes, .size = upload->size};
  gla_results* results;
  gla_error* error;
  const gla_status status =
      gla_caption_photos(service->captioner, &photo, 1, &query.options, &results, &error);
  const gla_result* result = gla_results_get(results, 0);
  enum MHD_Result answered;
  if (status != GLA_OK) {
    answered = refuse(connection, status, gla_error_message(error));
  } else if (result->status != GLA_OK) {
    answered = refuse(connection, result->status, result->message);
  } else {
    answered = reply(connection, 200, answer(result, &query));
  }
  json_decref(query.ignored);
  gla_results_free(results);
  gla_error_free(error);
  return answered;
}

/* Past the limit it only counts, since no answer can be sent in the middle of an upload. */
static enum MHD_Result receive(Upload* upload, const char* bytes, size_t count) {
  const size_t size = upload->size + count;
  if (size <= LARGEST_UPLOAD) {
    if (size > upload->capacity) {
      char* grown = realloc(upload->bytes, 2 * size);
      if (!grown) return MHD_NO;
      upload->bytes = grown;
      upload->capacity = 2 * size;
    }
    memcpy(upload->bytes + upload->size, bytes, count);
  }
  upload->size = size;
  return size <= 2 * LARGEST_UPLOAD ? MHD_YES : MHD_NO;
}

/* Called for the headers, for each piece of the body, and once more at its end. */
static enum MHD_Result handle(void* service, struct MHD_Connection* connection, const char* url,
                              const char* method, const char* version, const char* piece,
                              size_t* piece_size, void** state) {
  static const char too_large[] = "an upload may be at most 32 MiB";
  Upload* upload = *state;
  (void)version;
  if (!upload) {
    const char* length = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Content-Length");
    const int is_known = strcmp(url, "/caption") == 0;
    if (!is_known || strcmp(method, "POST") != 0) {
      return reply(connection, is_known ? 405 : 404,
                   json_pack("{s:s}", "error", "POST a photo's bytes to /caption"));
    }
    if (length && strtoull(length, NULL, 10) > LARGEST_UPLOAD) {
      return refuse(connection, GLA_PHOTO_TOO_LARGE, too_large);
    }
    return (*state = calloc(1, sizeof *upload)) ? MHD_YES : MHD_NO;
  }
  if (*piece_size) {
    const size_t count = *piece_size;
    *piece_size = 0;
    return receive(upload, piece, count);
  }
  return upload->size > LARGEST_UPLOAD ? refuse(connection, GLA_PHOTO_TOO_LARGE, too_large)
                                       : caption(service, connection, upload);
}

static void finish(void* unused, struct MHD_Connection* connection, void** state,
                   enum MHD_RequestTerminationCode reason) {
  Upload* upload = *state;
  (void)unused, (void)connection, (void)reason;
  if (upload) free(upload->bytes);
  free(upload);
  *state = NULL;
}

static void show(void* user, gla_log_level level, const char* message) {
  (void)user;
  fprintf(stderr, "%s%s\n", level >= GLA_LOG_WARNING ? "warning: " : "", message);
}

/* Returns the bundle, or NULL if the arguments are wrong. */
static const char* parse_arguments(int argc, char** argv, gla_options* options, Service* service,
                                   struct sockaddr_in* address) {
  static const struct option flags[] = {
      {"port", 1, NULL, 0},          {"threads", 1, NULL, 0},    {"batch-size", 1, NULL, 0},
      {"batch-wait-us", 1, NULL, 0}, {"queue-size", 1, NULL, 0}, {"timeout-ms", 1, NULL, 0},
      {"host", 1, NULL, 'h'},        {"cuda", 0, NULL, 'c'},     {NULL, 0, NULL, 0}};
  int32_t port = 8080;
  int32_t* const counts[] = {&port,
                             &options->threads,
                             &options->batch_size,
                             &options->batch_wait_us,
                             &options->queue_size,
                             &service->timeout_ms};
  const char* host = "127.0.0.1";
  for (int flag, index; (flag = getopt_long(argc, argv, "", flags, &index)) != -1;) {
    if (flag == 'h') host = optarg;
    if (flag == 'c') options->device = GLA_DEVICE_CUDA;
    if (flag == '?' || (flag == 0 && !parse_count(optarg, counts[index]))) return NULL;
  }
  address->sin_port = htons((uint16_t)port);
  const int is_address = port <= 65535 && inet_pton(AF_INET, host, &address->sin_addr) == 1;
  return is_address && optind == argc - 1 ? argv[optind] : NULL;
}

int main(int argc, char** argv) {
  gla_options options;
  gla_options_init(&options, sizeof options);
  options.log = show;
  Service service = {NULL, 30000};
  struct sockaddr_in address = {.sin_family = AF_INET};
  const char* bundle = parse_arguments(argc, argv, &options, &service, &address);
  if (!bundle) return fputs(usage, stderr), 2;

  /* Blocked before any thread starts, so that only sigwait sees them. */
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  sigaddset(&stop, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop, NULL);

  gla_error* error;
  if (gla_open(bundle, &options, &service.captioner, &error) != GLA_OK) {
    fprintf(stderr, "%s\n", gla_error_message(error));
    gla_error_free(error);
    return 1;
  }
  char host[INET_ADDRSTRLEN];
  inet_ntop(AF_INET, &address.sin_addr, host, sizeof host);
  struct MHD_Daemon* daemon = MHD_start_daemon(
      MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD, ntohs(address.sin_port), NULL,
      NULL, handle, &service, MHD_OPTION_SOCK_ADDR, &address, MHD_OPTION_NOTIFY_COMPLETED, finish,
      NULL, MHD_OPTION_CONNECTION_LIMIT, MOST_CONNECTIONS, MHD_OPTION_CONNECTION_TIMEOUT,
      IDLE_SECONDS, MHD_OPTION_END);
  if (!daemon) {
    fprintf(stderr, "cannot listen on %s:%u: %s\n", host, ntohs(address.sin_port), strerror(errno));
    gla_close(service.captioner);
    return 1;
  }
  printf("http://%s:%u/caption\n", host,
         MHD_get_daemon_info(daemon, MHD_DAEMON_INFO_BIND_PORT)->port);
  fflush(stdout);

  int received;
  sigwait(&stop, &received);
  gla_close(service.captioner); /* calls in flight finish, and later ones are told 503 */
  MHD_stop_daemon(daemon);
  return 0;
}
