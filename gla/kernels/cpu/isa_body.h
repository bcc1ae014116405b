// All the kernels of an Isa, each after those that it builds on.
#pragma once

#include "byte_kernels.h"
#include "byte_tile.h"
#include "vector_kernels.h"
// The fused network's.
#include "attention_kernels.h"
#include "product_kernels.h"
#include "winograd_kernels.h"

void run_task(const Task& task) {
  const Operation& operation = *task.operation;
  if (operation.kind == kAttention) return attend(task);
  if (operation.kind == kWinograd) return run_winograd(task);
  if (operation.kind == kMaxPool) return run_max_pool(task);
  if (operation.kind != kRowwise) return run_product(task);
  if (operation.activation == kNoActivation) return run_rowwise<kNoActivation>(task);
  operation.activation == kRelu ? run_rowwise<kRelu>(task) : run_rowwise<kGated>(task);
}
