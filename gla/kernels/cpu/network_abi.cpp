// The fused network's calls for ctypes. Those that can fail return null or a message.
#include "../core/abi.h"
#include "network.h"

using gla::cpu::Network;

GLA_NATIVE const char* gla_network_open(int isa, const char* path, Network** network) {
  return gla::guarded([&] { *network = new Network(*gla::cpu::supported_isas().at(isa), path); });
}

GLA_NATIVE void gla_network_close(Network* network) { delete network; }

// The rows and columns of one input or output. Past the last, it returns 0.
GLA_NATIVE int gla_network_shape(const Network* network, int is_output, int index, int* shape) {
  const auto& matrices = is_output ? network->outputs() : network->inputs();
  if (static_cast<size_t>(index) >= matrices.size()) return 0;
  shape[0] = matrices[index].rows, shape[1] = matrices[index].columns;
  return 1;
}

GLA_NATIVE const char* gla_network_run(const Network* network, int photos,
                                       const float* const* inputs, float* const* outputs,
                                       int threads, double* seconds) {
  return gla::guarded([&] { network->run(photos, inputs, outputs, threads, seconds); });
}

GLA_NATIVE const char* gla_network_peak(int threads, double* rate) {
  return gla::guarded(
      [&] { *rate = measure_int8_peak(*gla::cpu::supported_isas().front(), threads); });
}
