// What Python calls directly. `path` is a place in native.PATHS.
#pragma once
#include "kernels.h"

#define EXPORT __attribute__((visibility("default")))

// Null unless this processor can run it.
EXPORT const Path *path_at(Size path);
