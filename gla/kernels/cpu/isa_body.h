// All the kernels of an Isa, each after those that it builds on.
#pragma once

#include "byte_kernels.h"
#include "byte_tile.h"
#include "vector_kernels.h"
// The fused network's.
#include "network_kernels.h"
