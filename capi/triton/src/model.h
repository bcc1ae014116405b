// One version of a model: its bundle, opened once for each device that has instances.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "config.h"

namespace gla::triton {

using Captioner = std::shared_ptr<gla_captioner>;

class Model {
 public:
  explicit Model(TRITONBACKEND_Model* model);

  // Instances on one device share it. A captioner already uses all of the device, so a second
  // would add only a copy of the weights.
  Captioner captioner_for(TRITONBACKEND_ModelInstance* instance);

  const Config& config() const { return config_; }

 private:
  std::string bundle_;
  std::string label_;  // for the log
  const Config config_;
  std::mutex opening_;
  std::map<std::pair<gla_device, int32_t>, std::weak_ptr<gla_captioner>> captioners_;
};

}  // namespace gla::triton
