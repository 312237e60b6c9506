// The kernels, compiled once for each instruction set with PATH naming the result.
#include "vector.h"

#include "tiles.h"

#include "matrix.h"

#include "attention.h"
#include "linear.h"
#include "logits.h"

const Path PATH = {packed_size, pack, linear, attend_step, attend_sequences, quantize_columns, log_softmax, top};
