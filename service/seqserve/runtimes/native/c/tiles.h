// The inner loops of a matrix product: up to TILE rows times one panel of PANEL columns, summed in registers.
#pragma once
#include "vector.h"

#define TILE 6
#define WIDE (LANES == 16 ? 4 : 2)  // vectors across a panel
#define PANEL (WIDE * LANES)
#define CHUNK 32  // inputs that are multiplied at a time, in bytes
#define EACH_SUM(row, v) UNROLL(row, rows) UNROLL(v, WIDE)

// Each count of rows gets its own copy of a loop, so that the sums can stay in registers.
#define WITH_ROWS(rows, loop, ...)        \
  switch (rows) {                         \
    case 1: loop(1, __VA_ARGS__); break;  \
    case 2: loop(2, __VA_ARGS__); break;  \
    case 3: loop(3, __VA_ARGS__); break;  \
    case 4: loop(4, __VA_ARGS__); break;  \
    case 5: loop(5, __VA_ARGS__); break;  \
    default: loop(6, __VA_ARGS__); break; \
  }

// The tiles that share a panel each fetch a part of the next, so that weights arrive while the last ones are used.
// After every 8 steps through its own panel, a tile fetches at `next` and moves that on by `step`.
typedef struct {
  const char *next;
  Size step;
} Ahead;

INLINE void fetch_ahead(Ahead ahead, Size turn) {
  UNROLL(i, PANEL / 8) prefetch(ahead.next, turn * ahead.step + i * LINE);
}

INLINE void float_step(int rows, Floats sums[TILE][WIDE], const float *x, Size stride, const Floats *weights) {
  EACH_SUM(row, v) sums[row][v] = fused(all(x[row * stride]), weights[v], sums[row][v]);
}

INLINE void float_loop(int rows, const float *x, Size stride, Size count, const Floats *panel, Ahead ahead, float *y,
                       Size y_stride) {
  Floats sums[TILE][WIDE] = {0};
  Size at = 0;
  for (; at + 8 <= count; at += 8) {
    fetch_ahead(ahead, at / 8);
    _Pragma("GCC unroll 2") for (Size i = at; i < at + 8; i++) float_step(rows, sums, x + i, stride, panel + i * WIDE);
  }
  for (; at < count; at++) float_step(rows, sums, x + at, stride, panel + at * WIDE);
  EACH_SUM(row, v) store(y + row * y_stride + v * LANES, sums[row][v], LANES);
}

// y = x * panel, where the panel is [count][PANEL].
static void float_tile(Size rows, const float *x, Size stride, Size count, const void *panel, Ahead ahead, float *y,
                       Size y_stride) {
  WITH_ROWS(rows, float_loop, x, stride, count, panel, ahead, y, y_stride)
}

// In bytes, inputs are signed and weights are unsigned: they lie within ±LEVELS, and LEVELS is added to each.
// A panel is [inputs / 4][PANEL][4].
#define LEVELS 64

// CHUNK inputs of each row of a tile.
typedef struct {
  int32_t bytes[TILE][CHUNK / 4];
  int32_t starts[TILE];  // what cancels the LEVELS that were added
  int32_t energy;        // on AVX2, the highest of any row and lane
} Chunk;

#ifdef ON_AVX2
// AVX2 multiplies bytes into 16-bit lanes: one for the first two of every four inputs, and one for the other two.
// Widening each product to 32 bits costs as much again, so we add up a whole chunk first. On the way the lanes may
// wrap, which is harmless if their true sums fit. By the Cauchy-Schwarz inequality they do where the inputs' sum of
// squares, their energy, is at most 32767^2 over that of the weights, which is the limit stored for each chunk of a
// panel. The rare chunk beyond its limit is widened at every step. Either way the sum is exact.
INLINE int32_t total_of(Register x) {
  __m128i y = _mm_add_epi32(_mm256_castsi256_si128(x), _mm256_extracti128_si256(x, 1));
  y = _mm_add_epi32(y, _mm_unpackhi_epi64(y, y));
  return _mm_cvtsi128_si32(_mm_add_epi32(y, _mm_srli_epi64(y, 32)));
}

INLINE void describe_chunk(Chunk *chunk, Size row) {
  Register x = _mm256_loadu_si256((const void *)chunk->bytes[row]), size = _mm256_abs_epi8(x);
  Bits squares = (Bits)_mm256_maddubs_epi16(size, size);
  Size energy = most(total_of((Register)(squares & 0xffff)), total_of((Register)(squares >> 16)));
  chunk->energy = most(chunk->energy, energy);
  Register excess = _mm256_maddubs_epi16(_mm256_set1_epi8(LEVELS), x);
  __m128i y = _mm_add_epi16(_mm256_castsi256_si128(excess), _mm256_extracti128_si256(excess, 1));
  y = _mm_add_epi16(y, _mm_unpackhi_epi64(y, y));
  chunk->starts[row] = _mm_cvtsi128_si32(_mm_sub_epi16(_mm_setzero_si128(), _mm_add_epi16(y, _mm_srli_epi64(y, 32))));
}

INLINE void byte_loop(int rows, const Chunk *x, Size chunks, const Ints *panel, const int32_t *limits, Ahead ahead,
                      volatile Ints *y) {
  EACH_SUM(row, v) y[row * WIDE + v] = (Ints){0};
  for (Size turn = 0; turn < chunks; turn++, x++, panel += CHUNK / 4 * WIDE) {
    fetch_ahead(ahead, turn);
    if (__builtin_expect(x->energy > limits[turn], 0)) {
      for (int at = 0; at < rows * WIDE; at++) {
        Ints sum = y[at];
        UNROLL(i, CHUNK / 4) {
          Ints input = x->bytes[at / WIDE][i] + (Ints){0};
          sum = dot4(sum, panel[i * WIDE + at % WIDE], input) - dot4((Ints){0}, (Ints)_mm256_set1_epi8(LEVELS), input);
        }
        y[at] = sum;
      }
      continue;
    }
    Register sums[TILE][WIDE];
    EACH_SUM(row, v) sums[row][v] = _mm256_set1_epi32(x->starts[row]);
    // This takes all 16 registers, and a compiler that chose the order would spill some.
    UNROLL(i, CHUNK / 4) {
      Register left = (Register)panel[i * WIDE], right = (Register)panel[i * WIDE + 1], input, product;
      UNROLL(row, rows)
      __asm__ volatile(
          "vpbroadcastd %[x], %[input]\n"
          "vpmaddubsw %[input], %[left], %[product]\n"
          "vpmaddubsw %[input], %[right], %[input]\n"
          "vpaddw %[input], %[b], %[b]\n"
          "vpaddw %[product], %[a], %[a]"
          : [a] "+x"(sums[row][0]), [b] "+x"(sums[row][1]), [input] "=&x"(input), [product] "=&x"(product)
          : [x] "m"(x->bytes[row][i]), [left] "x"(left), [right] "x"(right));
    }
    EACH_SUM(row, v) y[row * WIDE + v] += add_pairs(sums[row][v]);
  }
}
#else
INLINE void describe_chunk(Chunk *chunk, Size row) {
  const int8_t *x = (const int8_t *)chunk->bytes[row];
  int32_t total = 0;
  UNROLL(i, CHUNK) total += x[i];
  chunk->starts[row] = -LEVELS * total;
}

INLINE void byte_loop(int rows, const Chunk *x, Size chunks, const Ints *panel, const int32_t *limits, Ahead ahead,
                      Ints *y) {
  Ints sums[TILE][WIDE] = {0};
  int32_t starts[TILE] = {0};
  for (Size turn = 0; turn < chunks; turn++, x++) {
    fetch_ahead(ahead, turn);
    UNROLL(row, rows) starts[row] += x->starts[row];
    _Pragma("GCC unroll 1") for (int i = 0; i < CHUNK / 4; i++, panel += WIDE)
      EACH_SUM(row, v) sums[row][v] = dot4(sums[row][v], panel[v], x->bytes[row][i] + (Ints){0});
  }
  EACH_SUM(row, v) y[row * WIDE + v] = sums[row][v] + starts[row];
}
#endif

// y = x * panel as [rows][PANEL] integers.
static __attribute__((noinline)) void byte_tile(Size rows, const Chunk *x, Size chunks, const void *panel,
                                                const int32_t *limits, Ahead ahead, void *y) {
  WITH_ROWS(rows, byte_loop, x, chunks, panel, limits, ahead, y)
}

// After a ReLU most inputs are zero: nine in ten, in T5. A rectified matrix is in strips of [inputs][columns], and
// a row reads only the lines of its positive inputs.
#define BYTE_STRIP (8 * LANES)
#define FLOAT_STRIP (4 * LANES)

typedef struct {
  Size count;  // in bytes, a multiple of 4
  int32_t *places;
  void *values;  // floats, or unsigned bytes
} Sparse;

static void float_strip(Sparse x, const void *strip, Floats *y) {
  Floats sums[4] = {0};
  for (Size i = 0; i < x.count; i++) {
    const Floats *line = (const Floats *)strip + 4 * (Size)x.places[i];
    UNROLL(v, 4) sums[v] = fused(all(((const float *)x.values)[i]), line[v], sums[v]);
  }
  UNROLL(v, 4) y[v] = sums[v];
}

// Brings each column's bytes of four lines together. `strip_place` says where a column must be to come out in order.
INLINE void interleave(const Ints lines[4], Ints columns[4]) {
#ifdef X86
  Register a = (Register)lines[0], b = (Register)lines[1], c = (Register)lines[2], d = (Register)lines[3];
  Register ab[] = {X86(unpacklo_epi8)(a, b), X86(unpackhi_epi8)(a, b)};
  Register cd[] = {X86(unpacklo_epi8)(c, d), X86(unpackhi_epi8)(c, d)};
  UNROLL(i, 2) {
    columns[2 * i] = (Ints)X86(unpacklo_epi16)(ab[i], cd[i]);
    columns[2 * i + 1] = (Ints)X86(unpackhi_epi16)(ab[i], cd[i]);
  }
#else
  for (int at = 0; at < 4 * LANES; at++)
    UNROLL(i, 4) ((int8_t *)&columns[at / 4 % 4])[at / 16 * 16 + at % 4 * 4 + i] = ((const int8_t *)&lines[i])[at];
#endif
}

INLINE Size strip_place(Size column) {
  Size vector = column / LANES, lane = column % LANES;
  return vector / 4 * 4 * LANES + lane / 4 * 16 + vector % 4 * 4 + lane % 4;
}

// Here the inputs are the unsigned side, and the weights are as they were.
static void byte_strip(Sparse x, const void *strip, Ints *y) {
  Ints sums[8] = {0};
  for (Size i = 0; i < x.count; i += 4) {
    Ints inputs = ((const int32_t *)x.values)[i / 4] + (Ints){0}, lines[4], columns[4];
    UNROLL(half, 2) {
      UNROLL(j, 4) lines[j] = ((const Ints *)strip)[2 * (Size)x.places[i + j] + half];
      interleave(lines, columns);
      UNROLL(j, 4) sums[4 * half + j] = dot4(sums[4 * half + j], inputs, columns[j]);
    }
  }
  UNROLL(v, 8) y[v] = sums[v];
}
