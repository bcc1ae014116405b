#include "config.h"

#include <algorithm>
#include <charconv>
#include <map>

#include "json.h"
#include "lists.h"

namespace gla::triton {
namespace {

constexpr uint32_t kConfigVersion = 1;
constexpr json_int_t kCpuBatch = 4, kGpuBatch = 32;  // libgla's defaults
constexpr json_int_t kPhotosInRequest = 32;

using Types = std::map<std::string, std::string>;
const Types kInputs = {{kPhoto, "TYPE_STRING"}};
const Types kOutputs = {
    {kCaption, "TYPE_STRING"}, {kScore, "TYPE_FP32"}, {kDetails, "TYPE_STRING"}};

Json read_config(TRITONBACKEND_Model* model) {
  TRITONSERVER_Message* message;
  check(TRITONBACKEND_ModelConfig(model, kConfigVersion, &message));
  const std::shared_ptr<void> owner(message, TRITONSERVER_MessageDelete);
  const char* text;
  size_t size;
  check(TRITONSERVER_MessageSerializeToJson(message, &text, &size));
  json_error_t error;
  Json config(json_loadb(text, size, 0, &error));
  if (!config) refuse(std::string("the model configuration cannot be read: ") + error.text);
  return config;
}

void write_config(TRITONBACKEND_Model* model, const Json& config) {
  const std::string text = dump(config);
  TRITONSERVER_Message* message;
  check(TRITONSERVER_MessageNewFromSerializedJson(&message, text.data(), text.size()));
  const std::shared_ptr<void> owner(message, TRITONSERVER_MessageDelete);
  check(TRITONBACKEND_ModelSetConfig(model, kConfigVersion, message));
}

Config read_parameters(const json_t* config) {
  Config asked;
  gla_options& options = asked.options;
  gla_options_init(&options, sizeof options);
  const std::map<std::string, int32_t*> counts = {{"batch_size", &options.batch_size},
                                                  {"threads", &options.threads}};
  const char* key;
  json_t* parameter;
  json_object_foreach(json_object_get(config, "parameters"), key, parameter) {
    const std::string name = key, value = text_at(parameter, "string_value");
    if (name.rfind("TRITON_", 0) == 0) continue;  // the server's own
    if (name == "ignored_parameters") {
      asked.ignored_parameters = split_list(value);
      continue;
    }
    if (!counts.count(name)) {
      refuse("config.pbtxt has the parameter '" + name +
             "'; gla takes batch_size, threads and ignored_parameters");
    }
    const char* end = value.data() + value.size();
    const auto [stop, error] = std::from_chars(value.data(), end, *counts.at(name));
    if (error != std::errc() || stop != end || *counts.at(name) < 0) {
      refuse("config.pbtxt: " + name + " is '" + value + "', but must be a whole number");
    }
  }
  return asked;
}

void refuse_response_cache(const json_t* config) {
  if (json_is_true(json_object_get(json_object_get(config, "response_cache"), "enable"))) {
    refuse(
        "config.pbtxt enables response_cache, whose key leaves out a request's parameters, so a "
        "request would get the caption of another's search options; remove it");
  }
}

void add_tensors(json_t* config, const char* side, const Types& types, json_t* dims) {
  json_t* tensors = json_object_get(config, side);
  if (json_array_size(tensors)) return;
  for (const auto& [name, type] : types) {
    json_array_append_new(tensors, json_pack("{s:s, s:s, s:O}", "name", name.c_str(), "data_type",
                                             type.c_str(), "dims", dims));
  }
}

void complete(json_t* config, json_int_t batch_size) {
  if (!batch_size) {
    const json_t* group = json_array_get(json_object_get(config, "instance_group"), 0);
    batch_size = text_at(group, "kind") == "KIND_GPU" ? kGpuBatch : kCpuBatch;
  }
  json_t *inputs = json_object_get(config, "input"),
         *limit = json_object_get(config, "max_batch_size");
  // Beside an input of the user's own, 0 means that its shape has no batch axis.
  if (!json_integer_value(limit) && !json_array_size(inputs)) {
    json_integer_set(limit, std::max(kPhotosInRequest, batch_size));
  }
  add_tensors(config, "input", kInputs, Json(json_pack("[i]", 1)).get());
  add_tensors(config, "output", kOutputs, json_object_get(json_array_get(inputs, 0), "dims"));

  // With no queue delay, a batch is whatever arrived while the instances were busy.
  if (json_integer_value(limit) && !json_object_get(config, "dynamic_batching") &&
      !json_object_get(config, "sequence_batching")) {
    const json_int_t preferred = std::min(batch_size, json_integer_value(limit));
    json_object_set_new(config, "dynamic_batching",
                        json_pack("{s:[I]}", "preferred_batch_size", preferred));
  }
}

void check_tensors(const json_t* config, const std::string& side, const Types& types) {
  size_t index;
  json_t* tensor;
  json_array_foreach(json_object_get(config, side.c_str()), index, tensor) {
    const std::string name = text_at(tensor, "name");
    if (!types.count(name)) refuse("config.pbtxt: gla has no " + side + " named '" + name + "'");
    if (text_at(tensor, "data_type") != types.at(name)) {
      refuse("config.pbtxt: the data_type of " + name + " must be " + types.at(name));
    }
  }
}

}  // namespace

Config configure(TRITONBACKEND_Model* model) {
  const Json config = read_config(model);
  const Config asked = read_parameters(config.get());
  refuse_response_cache(config.get());
  check_tensors(config.get(), "input", kInputs);
  check_tensors(config.get(), "output", kOutputs);
  bool may_complete;
  check(TRITONBACKEND_ModelAutoCompleteConfig(model, &may_complete));
  if (may_complete) {
    complete(config.get(), asked.options.batch_size);
    write_config(model, config);
  } else if (!json_array_size(json_object_get(config.get(), "input")) ||
             !json_array_size(json_object_get(config.get(), "output"))) {
    refuse("config.pbtxt must list the input and outputs when Triton's auto-complete is disabled");
  }
  return asked;
}

}  // namespace gla::triton
