#include "outputs.h"

#include <algorithm>

#include "config.h"
#include "json.h"

namespace gla::triton {
namespace {

template <typename Item, typename Describe>
json_t* list_of(const Item* items, size_t count, Describe describe) {
  Json list(json_array());
  for (size_t i = 0; i < count; ++i) {
    if (json_array_append_new(list.get(), describe(items[i]))) return nullptr;
  }
  return list.release();
}

json_t* confidence_of(const gla_caption& caption) {
  return caption.has_confidence ? json_real(caption.confidence) : json_null();
}

json_t* describe_caption(const gla_caption* caption) {
  return json_pack("{s:s, s:f, s:o, s:b, s:o}", "caption", caption->text, "score", caption->score,
                   "word_scores", list_of(caption->word_scores, caption->word_count, json_real),
                   "cut_off", caption->cut_off, "confidence", confidence_of(*caption));
}

json_t* describe_object(const gla_object* object) {
  return json_pack("{s:s, s:f, s:o}", "label", object->label, "score", object->score, "box",
                   list_of(object->box, std::size(object->box), json_real));
}

// The fields of gla-caption --details.
std::string details_of(const gla_result& result) {
  const gla_caption& best = *result.caption;
  return dump(Json(json_pack(
      "{s:o, s:b, s:o, s:o, s:o, s:o}", "word_scores",
      list_of(best.word_scores, best.word_count, json_real), "cut_off", best.cut_off, "confidence",
      confidence_of(best), "keywords", list_of(result.keywords, result.keyword_count, json_string),
      "objects", list_of(result.objects, result.object_count, describe_object), "alternatives",
      list_of(result.alternatives, result.alternative_count, describe_caption))));
}

template <typename Number>
std::string bytes_of(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string element_of(const std::string& output, const gla_result& result) {
  if (output == kScore) return bytes_of(result.caption->score);
  const std::string text = output == kCaption ? result.caption->text : details_of(result);
  return bytes_of(static_cast<uint32_t>(text.size())) + text;
}

void add_output(TRITONBACKEND_Response* response, const std::string& name,
                const std::vector<int64_t>& shape, const std::string& content) {
  const auto type = name == kScore ? TRITONSERVER_TYPE_FP32 : TRITONSERVER_TYPE_BYTES;
  TRITONBACKEND_Output* output;
  check(TRITONBACKEND_ResponseOutput(response, &output, name.c_str(), type, shape.data(),
                                     shape.size()));
  void* buffer;
  TRITONSERVER_MemoryType memory = TRITONSERVER_MEMORY_CPU;
  int64_t device = 0;
  check(TRITONBACKEND_OutputBuffer(output, &buffer, content.size(), &memory, &device));
  if (memory == TRITONSERVER_MEMORY_GPU) refuse(name + " must go to host memory, not to a GPU");
  std::copy(content.begin(), content.end(), static_cast<char*>(buffer));
}

}  // namespace

void add_outputs(TRITONBACKEND_Response* response, TRITONBACKEND_Request* request,
                 const std::vector<int64_t>& shape, const std::vector<const gla_result*>& results) {
  uint32_t count;
  check(TRITONBACKEND_RequestOutputCount(request, &count));
  for (uint32_t i = 0; i < count; ++i) {
    const char* name;
    check(TRITONBACKEND_RequestOutputName(request, i, &name));
    std::string content;
    for (const gla_result* result : results) content += element_of(name, *result);
    add_output(response, name, shape, content);
  }
}

}  // namespace gla::triton
