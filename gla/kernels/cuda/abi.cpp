// The launch plan's calls for ctypes. Those that can fail return null or a message.
#include "../core/abi.h"

#include "plan.h"

using gla::cuda::Allocate;
using gla::cuda::Model;
using gla::cuda::Plan;
using gla::cuda::Workspace;

// Receives a plan's launches, in order.
using Emit = void (*)(const char* kernel, int grid_x, int grid_y, int threads,
                      const void* arguments, int bytes);

static void emit_all(const Plan& plan, Emit emit) {
  for (const gla::cuda::Launch& launch : plan) {
    emit(launch.kernel, launch.grid_x, launch.grid_y, launch.threads, launch.arguments,
         launch.argument_bytes);
  }
}

GLA_NATIVE const char* gla_cuda_open(const gla::Shape* shape, const gla::FoldedWeights* weights,
                                     const gla::Tokens* tokens, int dependent_launch,
                                     Allocate memory, Allocate scratch, Model** model, Emit emit) {
  return gla::guarded([&] {
    *model = new Model(*shape, *weights, *tokens, dependent_launch, {memory, nullptr},
                       {scratch, nullptr});
    emit_all((*model)->load_plan(), emit);
  });
}

GLA_NATIVE void gla_cuda_close(Model* model) { delete model; }

GLA_NATIVE const char* gla_cuda_open_workspace(const Model* model, int photos, int beam, int steps,
                                               Allocate memory, Workspace** workspace) {
  return gla::guarded(
      [&] { *workspace = new Workspace(*model, photos, beam, steps, {memory, nullptr}); });
}

GLA_NATIVE void gla_cuda_close_workspace(Workspace* workspace) { delete workspace; }

GLA_NATIVE const char* gla_cuda_plan_search(const Workspace* workspace, const gla::Photos* photos,
                                            const gla::SearchOptions* options,
                                            const int32_t* banned, const gla::Beams* beams,
                                            Emit emit) {
  return gla::guarded(
      [&] { emit_all(workspace->search(*photos, *options, banned, *beams), emit); });
}

GLA_NATIVE const char* gla_cuda_plan_force(const Workspace* workspace, const gla::Photos* photos,
                                           const gla::Forcing* forcing, Emit emit) {
  return gla::guarded([&] { emit_all(workspace->teacher_force(*photos, *forcing), emit); });
}
