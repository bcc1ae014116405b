// The int8 encoder on the fused CPU kernels. ONNX Runtime runs what comes before and after them.
#pragma once

#include <memory>

#include "bundle/bundle.h"
#include "kernels/cpu/network.h"
#include "runtime/session.h"

namespace gla::capi {

class FusedEncoder {
 public:
  // Both arguments must outlive it.
  FusedEncoder(const Bundle& bundle, const Settings& settings);

  std::string name() const { return std::string("fused-") + isa_.name; }

  // Pixels are [count, S, S, 3].
  Encoded encode(const uint8_t* pixels, int count) const;

 private:
  const cpu::Isa& isa_;
  const int threads_;
  const size_t photo_bytes_;
  const Session before_, after_;
  std::unique_ptr<const cpu::Network> network_;
  std::vector<Session::Input> inputs_, outputs_;  // the network's, with no data
};

}  // namespace gla::capi
