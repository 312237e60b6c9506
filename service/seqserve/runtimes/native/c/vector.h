// Vectors of LANES numbers, and the few operations on them that differ between instruction sets.
#pragma once
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels.h"

#if defined(__AVX512VNNI__)
#include <immintrin.h>
#define LANES 16
#define X86(name) _mm512_##name
typedef __m512i Register;
#define ON_AVX512
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#define X86(name) _mm256_##name
typedef __m256i Register;
#define ON_AVX2
#elif defined(PORTABLE_LANES)  // for tests, as is another INLINE
#define LANES PORTABLE_LANES
#else
#define LANES 4
#endif

#ifndef INLINE
#define INLINE static inline __attribute__((always_inline))
#endif
#define RARE static __attribute__((cold, noinline))
#define UNROLL(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
#define LINE 64  // bytes in a cache line

typedef float Floats __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef int32_t Ints __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES), aligned(1), may_alias));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES), aligned(1), may_alias));
typedef int8_t Bytes __attribute__((vector_size(LANES), aligned(1), may_alias));

INLINE Size least(Size a, Size b) { return a < b ? a : b; }
INLINE Size most(Size a, Size b) { return a > b ? a : b; }
INLINE Size parts(Size size, Size each) { return (size + each - 1) / each; }
INLINE Size round_up(Size size, Size each) { return parts(size, each) * each; }
INLINE void *allocate(Size bytes) { return aligned_alloc(LINE, round_up(bytes + 1, LINE)); }
INLINE void prefetch(const void *base, Size offset) { __builtin_prefetch((const void *)((uintptr_t)base + offset)); }

INLINE Floats all(float x) { return x - (Floats){0}; }
INLINE Floats to_floats(Ints x) { return __builtin_convertvector(x, Floats); }
INLINE Floats choose(Ints mask, Floats a, Floats b) { return (Floats)((mask & (Ints)a) | (~mask & (Ints)b)); }
INLINE Floats magnitude(Floats x) { return (Floats)((Ints)x & INT32_MAX); }

// Adding 1.5 * 2^23 leaves the nearest integer in the low bits.
#define ROUNDER 12582912.0f
INLINE Ints nearest(Floats x) { return (Ints)((Bits)(x + ROUNDER) - (Bits)all(ROUNDER)); }

#ifdef X86
INLINE Floats fused(Floats a, Floats b, Floats c) { return X86(fmadd_ps)(a, b, c); }
INLINE Floats larger(Floats a, Floats b) { return X86(max_ps)(a, b); }
INLINE Ints larger_ints(Ints a, Ints b) { return (Ints)X86(max_epi32)((Register)a, (Register)b); }
#else
INLINE Floats fused(Floats a, Floats b, Floats c) { return a * b + c; }
INLINE Floats larger(Floats a, Floats b) { return choose(a > b, a, b); }  // b if either is NaN, as on x86
INLINE Ints larger_ints(Ints a, Ints b) { return (Ints)choose(a > b, (Floats)a, (Floats)b); }
#endif

// dot4 adds to each lane the products of its four unsigned and four signed bytes. mask_bits has a bit for each lane.
#if defined(ON_AVX512)
INLINE Floats from_halves(Halves x) { return _mm512_cvtph_ps((__m256i)x); }
INLINE Halves to_halves(Floats x) { return (Halves)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE Floats from_bytes(const void *at) { return to_floats((Ints)_mm512_cvtepi8_epi32(_mm_loadu_si128(at))); }
INLINE Bytes to_bytes(Ints x) { return (Bytes)_mm512_cvtepi32_epi8((Register)x); }
INLINE Ints dot4(Ints sum, Ints u, Ints s) {
  return (Ints)_mm512_dpbusd_epi32((Register)sum, (Register)u, (Register)s);
}
INLINE unsigned mask_bits(Ints mask) { return _mm512_test_epi32_mask((Register)mask, (Register)mask); }
#elif defined(ON_AVX2)
INLINE Floats from_halves(Halves x) { return _mm256_cvtph_ps((__m128i)x); }
INLINE Halves to_halves(Floats x) { return (Halves)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT); }
INLINE Floats from_bytes(const void *at) { return to_floats((Ints)_mm256_cvtepi8_epi32(_mm_loadu_si64(at))); }
INLINE Bytes to_bytes(Ints x) {
  __m128i words = _mm_packs_epi32(_mm256_castsi256_si128((Register)x), _mm256_extracti128_si256((Register)x, 1));
  return (Bytes)_mm_cvtsi128_si64(_mm_packs_epi16(words, words));
}
INLINE Ints add_pairs(Register words) { return (Ints)_mm256_madd_epi16(words, _mm256_set1_epi16(1)); }
INLINE Ints dot4(Ints sum, Ints u, Ints s) { return sum + add_pairs(_mm256_maddubs_epi16((Register)u, (Register)s)); }
INLINE unsigned mask_bits(Ints mask) { return _mm256_movemask_ps((__m256)mask); }
#else
INLINE Floats from_halves(Halves x) {
  Bits bits = __builtin_convertvector(x, Bits);
  Floats size = (Floats)((bits & 0x7fff) << 13) * 0x1p112f;
  return (Floats)((Bits)choose(size > 65504, all(INFINITY), size) | (bits & 0x8000) << 16);
}
INLINE Halves to_halves(Floats x) {
  Bits size = (Bits)(choose(magnitude(x) < 65536, magnitude(x), all(65536)) * 0x1p-112f);
  return __builtin_convertvector((size + 0xfff + (size >> 13 & 1)) >> 13 | ((Bits)x >> 16 & 0x8000), Halves);
}
INLINE Floats from_bytes(const void *at) { return to_floats(__builtin_convertvector(*(const Bytes *)at, Ints)); }
INLINE Bytes to_bytes(Ints x) { return __builtin_convertvector(x, Bytes); }
INLINE Ints dot4(Ints sum, Ints u, Ints s) {
  UNROLL(i, 4) sum += (u >> 8 * i & 255) * ((Ints)((Bits)s << (24 - 8 * i)) >> 24);
  return sum;
}
INLINE unsigned mask_bits(Ints mask) {
  unsigned bits = 0;
  UNROLL(i, LANES) bits |= (mask[i] & 1u) << i;
  return bits;
}
#endif

INLINE Size bytes_of(Type type) { return type == FLOAT ? 4 : type == HALF ? 2 : 1; }

INLINE Floats load_whole(Type type, const void *at) {
  return type == FLOAT ? *(const Floats *)at : type == HALF ? from_halves(*(const Halves *)at) : from_bytes(at);
}

INLINE void store_whole(Type type, void *at, Floats x) {
  if (type == FLOAT) *(Floats *)at = x;
  if (type == HALF) *(Halves *)at = to_halves(x);
  if (type == INT8) *(Bytes *)at = to_bytes(nearest(x));
}

RARE Floats load_part(Type type, const void *at, Size count) {
  Floats padded = {0};
  return load_whole(type, memcpy(&padded, at, count * bytes_of(type)));
}

RARE void store_part(Type type, void *at, Floats x, Size count) {
  Floats padded;
  store_whole(type, &padded, x);
  memcpy(at, &padded, count * bytes_of(type));
}

// Up to `count` numbers. Any other lanes are loaded as zeros, and are not stored.
INLINE Floats load_as(Type type, const void *at, Size count) {
  if (count < LANES) return load_part(type, at, count);
  return load_whole(type, at);
}

INLINE void store_as(Type type, void *at, Floats x, Size count) {
  count < LANES ? store_part(type, at, x, count) : store_whole(type, at, x);
}

// Runs a statement for each vector of `count` numbers, where `n` of them start at `i`. Whole vectors get a loop of
// their own, in which `n` is a constant.
#define EACH_VECTOR(i, n, count, ...)                                                                   \
  do {                                                                                                  \
    Size i = 0, total_ = (count);                                                                       \
    _Pragma("GCC unroll 2") for (const Size n = LANES; i + LANES <= total_; i += LANES) { __VA_ARGS__; } \
    for (const Size n = total_ - i; i < total_; i += LANES) { __VA_ARGS__; }                            \
  } while (0)

INLINE Floats load(const float *at, Size count) { return load_as(FLOAT, at, count); }
INLINE void store(float *at, Floats x, Size count) { store_as(FLOAT, at, x, count); }

typedef float Four __attribute__((vector_size(16), aligned(1), may_alias));
typedef union {
  Floats whole;
  Four quarters[LANES / 4];
} Split;

INLINE Four fold(Floats x) {
  Split split = {x};
  Four total = split.quarters[0];
  UNROLL(i, LANES / 4 - 1) total += split.quarters[i + 1];
  return total;
}

INLINE float sum_of(Floats x) {
  Four y = fold(x);
  return (y[0] + y[2]) + (y[1] + y[3]);
}

// The sum of each of four vectors.
INLINE Four sums_of(const Floats x[4]) {
#ifdef X86
  Four a = fold(x[0]), b = fold(x[1]), c = fold(x[2]), d = fold(x[3]);
  Four ab = _mm_unpacklo_ps(a, b) + _mm_unpackhi_ps(a, b), cd = _mm_unpacklo_ps(c, d) + _mm_unpackhi_ps(c, d);
  return _mm_movelh_ps(ab, cd) + _mm_movehl_ps(cd, ab);
#else
  return (Four){sum_of(x[0]), sum_of(x[1]), sum_of(x[2]), sum_of(x[3])};
#endif
}

INLINE float largest_of(Floats x) {
  float top = x[0];
  UNROLL(i, LANES) top = x[i] > top ? x[i] : top;
  return top;
}

// e^x for x up to 0, to within two units in the last place. It keeps NaN, and gives 0 in place of a denormal.
INLINE Floats exponential(Floats x) {
  Floats shifted = fused(x, all(1.44269504f), all(ROUNDER)), whole = shifted - ROUNDER;
  Floats rest = fused(whole, all(2.12194440e-4f), fused(whole, all(-0.693359375f), x));
  static const float terms[] = {8.37481581e-3f, 4.16682256e-2f, 1.66664202e-1f, 4.99999921e-1f, 1.00000004f, 1};
  Floats y = all(1.38368460e-3f);
  UNROLL(i, 6) y = fused(y, rest, all(terms[i]));
  return (Floats)(~(x < -80) & (Ints)(y * (Floats)(((Bits)shifted + 127) << 23)));
}

// The largest of `count` numbers.
INLINE float peak_of(const float *x, Size count) {
  Floats peaks[4] = {all(-INFINITY), all(-INFINITY), all(-INFINITY), all(-INFINITY)};
  Size at = 0;
  for (; at + 4 * LANES <= count; at += 4 * LANES)
    UNROLL(i, 4) peaks[i] = larger(load(x + at + i * LANES, LANES), peaks[i]);
  for (; at + LANES <= count; at += LANES) peaks[0] = larger(load(x + at, LANES), peaks[0]);
  float peak = largest_of(larger(larger(peaks[0], peaks[1]), larger(peaks[2], peaks[3])));
  for (; at < count; at++) peak = x[at] > peak ? x[at] : peak;
  return peak;
}
