/* gla_caption BUNDLE PHOTO... prints one caption a line. A bad photo gets an empty line. */
#include <fcntl.h>
#include <gla.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static void show(void* user, gla_log_level level, const char* message) {
  (void)user;
  if (level >= GLA_LOG_WARNING) fprintf(stderr, "warning: %s\n", message);
}

/* Mapped, so that a huge file is refused unread. The extra byte lets an empty file be mapped. */
static void* map_file(const char* path, size_t* size) {
  const int file = open(path, O_RDONLY);
  char first; /* is read since a folder opens, too */
  const off_t end = file >= 0 && read(file, &first, 1) >= 0 ? lseek(file, 0, SEEK_END) : -1;
  void* bytes = end >= 0 ? mmap(NULL, end + 1, PROT_READ, MAP_PRIVATE, file, 0) : MAP_FAILED;
  if (bytes == MAP_FAILED) perror(path);
  if (file >= 0) close(file);
  *size = (size_t)end;
  return bytes == MAP_FAILED ? NULL : bytes;
}

int main(int argc, char** argv) {
  if (argc < 3) return fputs("usage: gla_caption BUNDLE PHOTO...\n", stderr), 2;
  gla_options options;
  gla_options_init(&options, sizeof options);
  options.log = show;
  gla_captioner* captioner;
  gla_error* error;
  if (gla_open(argv[1], &options, &captioner, &error) != GLA_OK) {
    fprintf(stderr, "%s\n", gla_error_message(error));
    gla_error_free(error);
    return 1;
  }

  int failed = 0;
  for (int i = 2; i < argc; ++i) {
    gla_photo photo = {.struct_size = sizeof photo};
    void* bytes = map_file(argv[i], &photo.size);
    photo.data = bytes;
    gla_results* results = NULL;
    if (bytes && gla_caption_photos(captioner, &photo, 1, NULL, &results, &error) != GLA_OK) {
      fprintf(stderr, "%s: %s\n", argv[i], gla_error_message(error));
      gla_error_free(error);
    }
    const gla_result* result = gla_results_get(results, 0); /* NULL if there are no results */
    const int has_caption = result && result->status == GLA_OK;
    if (result && !has_caption) fprintf(stderr, "%s: %s\n", argv[i], result->message);
    puts(has_caption ? result->caption->text : "");
    failed |= !has_caption;
    gla_results_free(results);
    if (bytes) munmap(bytes, photo.size + 1);
  }
  gla_close(captioner);
  return failed || fflush(stdout) != 0;
}
